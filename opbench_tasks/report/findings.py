"""The report of a run, and its finding for each case."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from urllib.parse import quote

from opbench_probe.base.protocol import digest
from opbench_tasks.base.cases import CaseLabels
from opbench_tasks.base.document import Link, Quoted
from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.compare.comparison import Comparison, for_a_mean
from opbench_tasks.compare.metrics import Metric, MetricResult
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import CoverageGap, Plan, site_page
from opbench_tasks.track.alert_rows import AlertRow
from opbench_tasks.track.decisions import AlertState
from opbench_tasks.track.suspects import Suspect
from opbench_tasks.trends.creep import Creep
from opbench_tasks.trends.recent import Recent


@dataclass(frozen=True, kw_only=True)
class Finding(CaseLabels):
    """One case of a report, and one row of `opbench report --format json`."""

    pool: str = ""
    status: Status | None = None  # None if the run has no row for it.
    verdict: Verdict
    confirmed: bool = False  # Only a paired comparison confirms a verdict. History cannot.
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
    output_change: str | None = None
    memory_change: str | None = None
    disagreement: str | None = None  # For a variant: how it differs from its reference.
    # These five are copied from the results.
    gb_per_s: float | None = None
    gflop_per_s: float | None = None
    limit_percent: float | None = None
    bound: str | None = None
    peak_bytes: int | None = None
    suspect: bool = False
    checked: bool = False  # It was timed beside its last good build, or comes from that build.
    edited_from_us: float | None = None  # Its time before an edit to its file moved it.
    # If the case has an open alert for a slowdown: its ratio to that alert's last good build.
    alerted_ratio: float | None = None
    alerted_ratio_low: float | None = None
    alerted_ratio_high: float | None = None
    alerted_metric: Metric | None = None  # The metric that `alerted_ratio` is about.
    # As in the comparison that gives the verdict. A verdict from history has none.
    metric: Metric | None = None
    metrics: tuple[MetricResult, ...] = ()
    # As in the results.
    timer: str | None = None
    launch_us: float | None = None
    l2_cache: str | None = None
    limit_gb_per_s: float | None = None
    limit_gflop_per_s: float | None = None
    inputs: str | None = None
    outputs: str | None = None
    testbed: str | None = None
    threads: int | None = None


@dataclass(frozen=True)
class RunReport:
    plan: Plan
    settings: Settings
    findings: Sequence[Finding] = ()
    shard_problems: Mapping[int, str] = field(default_factory=dict)  # Why each did not finish.
    unreadable: Sequence[str] = ()  # Why earlier runs or builds were left out of the comparison.
    gaps: Sequence[CoverageGap] = ()
    suspects: Sequence[Suspect] = ()  # All of the track's unsettled ones, the largest first.
    overdue: int = 0  # How many series have waited a month for their last good build.
    unchanged: Sequence[str] = ()  # The builds under test that the last run also timed.
    alerts: Sequence[AlertRow] = ()  # The track's alerts, except those that closed earlier.
    notes: Sequence[str] = ()  # The owner's annotations on the days since the last run.
    bisected: Sequence[str] = ()  # The ids of the alerts bisected since the last run.
    void: str | None = None  # If the owner has voided the run, their reason.
    builds: Sequence[str] = ()  # The builds under test.
    restarts: Sequence[str] = ()  # Why shards were run again.
    ended: bool = True
    operators: Sequence[str] = ()  # If the report is narrowed, the patterns of its operators.
    # Each case's comparison with the baseline, by pool and case id. The overall mean uses these,
    # because a case's verdict may come from a comparison with an older build.
    beside_baseline: Mapping[tuple[str, str], Comparison] = field(default_factory=dict, repr=False)
    recent: Recent = field(default_factory=Recent, compare=False, repr=False)

    def having(self, *verdicts: Verdict) -> list[Finding]:
        return [finding for finding in self.findings if finding.verdict in verdicts]

    @property
    def new_alerts(self) -> list[AlertRow]:
        return self.announced(AlertState.OPEN)

    def announced(self, state: AlertState) -> list[AlertRow]:
        """List the alerts that this run announces, and that are now in the given state."""
        own = (alert for alert in self.alerts if alert.announced_run == self.plan.run_id)
        return [alert for alert in own if alert.state == state]

    def earlier_alerts(self, state: AlertState) -> list[AlertRow]:
        earlier = (alert for alert in self.alerts if alert.announced_run != self.plan.run_id)
        return [alert for alert in earlier if alert.state == state]

    @property
    def joined(self) -> dict[str, int]:
        """The number of cases that this run has added to each earlier alert, by its id."""
        counts = {
            alert.alert_id: sum(c.announced_run == self.plan.run_id for c in alert.cases)
            for alert in self.earlier_alerts(AlertState.OPEN)
        }
        return {alert_id: number for alert_id, number in counts.items() if number}

    def moved(self, verdict: Verdict, confirmed: bool) -> list[Finding]:
        """List the cases with that verdict, largest change first, except alerted slowdowns."""
        found = [finding for finding in self.having(verdict) if finding.confirmed == confirmed]
        if verdict == Verdict.SLOWER:
            found = [finding for finding in found if not finding.alert_id]
        else:  # A case that got faster by giving another output is not an improvement.
            found = [
                finding for finding in found if not (finding.output_change or finding.disagreement)
            ]
        return sorted(found, key=lambda f: f.ratio or 1, reverse=verdict == Verdict.SLOWER)

    @property
    def cut_short(self) -> list[str]:
        """The problems of shards that stored every case, which no missing case explains."""
        reasons = {finding.reason for finding in self.having(Verdict.MISSING)}
        own = [why for n, why in self.shard_problems.items() if self.plan.shards[n].batches]
        return [why for why in own if why not in reasons]

    @property
    def doubtful(self) -> list[Finding]:
        """The inconclusive cases that are not suspects."""
        return [finding for finding in self.having(Verdict.INCONCLUSIVE) if not finding.suspect]

    @property
    def unchecked(self) -> list[Finding]:
        """The cases with a history that were timed, but not beside their last good build."""
        timed = (f for f in self.findings if f.status == Status.OK and f.verdict != Verdict.NEW)
        return [finding for finding in timed if not finding.checked]

    def baseline_rows(self, findings: Sequence[Finding]) -> list[Comparison]:
        rows = (self.beside_baseline.get((finding.pool, finding.case_id)) for finding in findings)
        return list(for_a_mean(filter(None, rows)))

    @property
    def creeps(self) -> list[Creep]:
        return [creep for creep in self.recent.creeps if self._owns(creep.op)]

    @property
    def disagreeing(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.disagreement]

    @property
    def edited(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.edited_from_us]

    @property
    def torch_versions(self) -> list[str]:
        return sorted({f.torch_version for f in self.findings if f.torch_version})

    @property
    def dashboard(self) -> str:
        page, url = site_page(self.plan.track), self.settings.report.site_url
        return Link(f"{url}/{quote(page)}") if url else Quoted(f"{self.settings.store}/site/{page}")

    @property
    def edition(self) -> str:
        """An id that stays the same if the report is repeated, and changes with new results."""
        stored = sum(finding.status is not None for finding in self.findings)
        return digest(stored, sorted(self.shard_problems), bool(self.plan.failure), self.ended)[:8]

    def narrowed(self, patterns: Sequence[str]) -> "RunReport":
        """Return the part about the operators that match, or with no pattern the whole report."""
        if not patterns:
            return self
        own = replace(self, operators=patterns)
        shards = {s.number for s in self.plan.shards if any(own._owns(b.op) for b in s.batches)}
        return replace(
            own,
            plan=self.plan.model_copy(update={"broken_files": []}),  # Their cases show as failing.
            findings=[finding for finding in self.findings if own._owns(finding.op)],
            shard_problems={n: why for n, why in self.shard_problems.items() if n in shards},
            suspects=[suspect for suspect in self.suspects if own._owns(suspect.op)],
            alerts=own.own_alerts(self.alerts),
        )

    def own_alerts(self, alerts: Sequence[AlertRow]) -> list[AlertRow]:
        rows = [replace(a, cases=[c for c in a.cases if self._owns(c.op)]) for a in alerts]
        return [alert for alert in rows if alert.cases]

    def _owns(self, op: str) -> bool:
        return any(fnmatchcase(op, pattern) for pattern in self.operators or ["*"])
