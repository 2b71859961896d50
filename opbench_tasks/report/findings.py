"""What a report knows about a run."""

from dataclasses import dataclass

from opbench_tasks.store.records import Plan


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One case of a report, and one row of `opbench report --format json`."""

    case_id: str
    case_name: str
    op: str
    device: str
    direction: str
    status: str | None  # None if the run has no row for it.
    verdict: str
    confirmed: bool = False  # Only fresh measurement confirms, and screening takes none.
    median_us: float | None
    baseline_us: float | None
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    reason: str | None
    torch_version: str | None
    baseline_run_id: str | None


@dataclass(frozen=True)
class RunReport:
    plan: Plan
    store: str
    findings: list[Finding]
    unreadable: list[str]  # Why earlier runs were left out of the comparison.

    def having(self, *verdicts: str) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict in verdicts]
