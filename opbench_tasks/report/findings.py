"""What a report knows about a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opbench_tasks.store.records import Plan


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One case of a report, and one row of `opbench report --format json`."""

    case_id: str
    case_name: str
    op: str
    device: str
    direction: str
    pool: str = ""
    status: str | None = None  # None if the run has no row for it.
    verdict: str
    confirmed: bool = False  # Only measurement side by side confirms; history does not.
    median_us: float | None = None
    baseline_us: float | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    reason: str | None = None
    torch_version: str | None = None
    baseline: str | None = None  # The build that it was timed beside.
    baseline_run_id: str | None = None
    alert_id: str | None = None


@dataclass(frozen=True)
class RunReport:
    plan: Plan
    store: str
    findings: Sequence[Finding] = ()
    shard_problems: Mapping[int, str] = field(default_factory=dict)  # Why they did not finish.
    unreadable: Sequence[str] = ()  # Why earlier runs or builds were left out of the comparison.
    alerts: Sequence[dict[str, Any]] = ()  # As `opbench alerts` lists them, less those long closed.
    notes: Sequence[str] = ()  # The owner's, on the days since the last run.
    void: str | None = None  # The owner's reason, if the run does not count.
    ended: bool = True

    def having(self, *verdicts: str) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict in verdicts]

    @property
    def new_alerts(self) -> list[dict[str, Any]]:
        return [alert for alert in self.alerts if alert["opened_run"] == self.plan.run_id]
