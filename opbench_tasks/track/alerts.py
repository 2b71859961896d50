"""Alerts, and how confirmed changes open, join and close them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from opbench_probe.base.protocol import digest
from opbench_tasks.base.verdicts import COMPARED, DECIDED, OutputCheck, Reason, Status, Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.groups import Shift, moved_together
from opbench_tasks.compare.metrics import Metric, MetricResult, result_for
from opbench_tasks.targets.builds import Build
from opbench_tasks.track.pool_run import Comparisons, Result


class AlertKind(StrEnum):
    """The kinds of alert, the most serious first."""

    FAILING = "failing"
    WRONG = "wrong"
    SLOWER = "slower"
    MEMORY = "memory"


# The kinds of alert that are not about time, each with the column that describes it.
SIDE_EFFECTS = {AlertKind.WRONG: "output_change", AlertKind.MEMORY: "memory_change"}


@dataclass(kw_only=True)
class Member:
    """One case of an alert, on one testbed."""

    case_id: str
    case_name: str
    op: str
    device: str
    direction: str
    mode: str = "eager"
    testbed: str
    threads: int
    good: str  # The key of its last good build.
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    baseline_us: float | None
    candidate_us: float | None
    reason: str | None
    joined_run: str
    seen_run: str  # The last run with a result for the case.
    fixed_run: str | None = None
    explanation: list[str] | None = None
    good_run: str = ""  # This field and the next are described in `Change`.
    vouched_run: str = ""
    announced_run: str = ""  # The run whose report announced this case, if any has.
    excess: float | None = None  # The product of the changes measured since its last good build.
    kind: AlertKind | None = None  # Set for a growth of memory within an alert for a slowdown.
    metric: Metric | None = None  # This field and the next are copied from the `Comparison`.
    metrics: tuple[MetricResult, ...] = ()
    # As in its result of `joined_run`. The alerts that earlier releases stored have none.
    median_us: float | None = None
    launch_us: float | None = None
    timer: str | None = None
    limit_percent: float | None = None

    @property
    def place(self) -> tuple[str, str, int]:
        return self.case_id, self.testbed, self.threads

    @property
    def shares_a_launch_shift(self) -> bool:
        deciding = result_for(self.metric, self.metrics)
        return bool(deciding and deciding.reason_code == Reason.SHARED_LAUNCH_SHIFT)


@dataclass(kw_only=True)
class Alert:
    alert_id: str
    kind: AlertKind
    last_good: Build
    last_good_run: str  # Empty for a build that no run of the track has timed.
    first_bad: Build
    opened_run: str
    shift: Shift | None = None
    members: list[Member] = field(default_factory=list)

    @property
    def closed_run(self) -> str | None:
        runs = [member.fixed_run or "" for member in self.members]
        return max(runs) if all(runs) else None

    @property
    def announced_run(self) -> str:
        """The run that announced the alert. An earlier run that finishes late only adds cases."""
        return next(filter(None, (member.announced_run for member in self.members)), "")

    def kind_for(self, member: Member) -> AlertKind:
        return member.kind or self.kind

    def has(self, kind: AlertKind, place: tuple[str, str, int]) -> bool:
        return any((self.kind_for(m), m.place) == (kind, place) for m in self.members)

    def first_members(self) -> list[Member]:
        """Return the cases that changed between the alert's two builds, the largest first."""
        first = [member for member in self.members if member.joined_run == self.opened_run]
        return sorted(first, key=lambda member: (bool(member.kind), -(member.ratio or 1)))


@dataclass(frozen=True)
class Change:
    """A confirmed change that no alert has yet."""

    kind: AlertKind
    result: Result
    row: Comparison
    good: Build
    good_run: str  # The run that timed `good`.
    vouched_run: str  # The last run that found the case unchanged: after a creep, not `good_run`.
    explanation: list[str] | None = None


def shows(kind: AlertKind, row: Comparison) -> bool:
    if kind in SIDE_EFFECTS:
        return bool(getattr(row, SIDE_EFFECTS[kind]))
    return row.verdict == (Verdict.SLOWER if kind == AlertKind.SLOWER else Verdict.CANDIDATE_FAILED)


def kind_of(row: Comparison) -> AlertKind | None:
    """Return the most serious kind of alert that the comparison would raise."""
    return next((kind for kind in AlertKind if shows(kind, row)), None)


def has_recovered(
    kind: AlertKind, member: Member, result: Result, comparisons: Comparisons, change: float | None
) -> bool:
    """Say whether the case is back to normal. `change` is its series' `measured_change`."""
    if result.status != Status.OK:
        return False
    if kind == AlertKind.FAILING or member.good == result.build.key:
        return True
    if kind in SIDE_EFFECTS:
        row = comparisons[member.good].row if member.good in comparisons else None
        if row is None or row.verdict not in COMPARED:
            return False
        if kind == AlertKind.WRONG:
            return row.output_check in (OutputCheck.SAME, OutputCheck.FORM_ONLY)
        return row.candidate_peak_bytes is not None and not row.memory_change
    # A slowdown just past the threshold sometimes reads as `same`, so half of it must be gone too.
    half = math.sqrt(member.ratio or 1)
    if member.good in comparisons and (row := comparisons[member.good].row).ratio:
        own = result_for(member.metric, row.metrics) or row  # The metric that had slowed.
        return row.verdict in (Verdict.SAME, Verdict.FASTER) and (own.ratio or 1) < half
    # The good build was not run, so the speed-ups since must make up for the slowdowns since.
    faster = [one.row for one in comparisons.values() if one.row.verdict == Verdict.FASTER]
    excess = excess_of(member, comparisons, change) or math.inf
    return any(excess < min(half, 1 + row.threshold_percent / 100) for row in faster)


def excess_of(member: Member, comparisons: Comparisons, change: float | None) -> float | None:
    """Return tonight's ratio to the member's last good build, if comparisons give it."""
    if (direct := comparisons.get(member.good)) and direct.row.verdict in DECIDED:
        return direct.row.ratio
    return member.excess * change if member.excess and change else None


def as_alerted(kind: AlertKind, row: Comparison) -> Comparison:
    """Return the row as an alert of that kind shows it.

    An alert about outputs or memory shows no ratio of times.
    """
    if kind not in SIDE_EFFECTS:
        return row
    words = getattr(row, SIDE_EFFECTS[kind])
    untimed = replace(row, ratio=None, ratio_low=None, ratio_high=None, metric=None, metrics=())
    return replace(untimed, reason=words)


def has_worsened(members: list[Member], row: Comparison) -> bool:
    """Say whether the row shows a larger slowdown than all those members together.

    The larger their ratio, the further the row must exceed it.
    """
    ratio = math.prod(member.ratio or 1 for member in members)
    room = max(1 + row.threshold_percent / 100, math.sqrt(ratio))
    return (row.ratio_low or 0) > math.prod(m.ratio_high or math.inf for m in members) * room


def raise_alerts(changes: list[Change], open_alerts: Iterable[Alert], run_id: str) -> list[Alert]:
    """Add each change to the open alert that it belongs to. Return the alerts that are new."""
    alerts, new = list(open_alerts), []
    by_row = {id(change.row): change for change in changes}
    for group in moved_together([change.row for change in changes]):
        own = None
        for change in (by_row[id(row)] for row in group.rows):
            alert = next((alert for alert in alerts if _belongs(change, alert)), own)
            if alert is None:
                alert = own = new_alert(change, run_id, group.shift, _alert_id(change, run_id))
                new.append(alert)
            alert.members.append(new_member(change, run_id, alert.kind))
        alerts += [own] if own else []
    return new


def new_alert(
    change: Change, run_id: str, shift: Shift | None, alert_id: str, kind: AlertKind | None = None
) -> Alert:
    return Alert(
        alert_id=alert_id,
        kind=kind or change.kind,
        last_good=change.good,
        last_good_run=change.good_run,
        first_bad=change.result.build,
        opened_run=run_id,
        shift=shift,
    )


def _alert_id(change: Change, run_id: str) -> str:
    """Derive an alert's id. Stored decisions refer to these ids, so this must never change."""
    # A side effect may come together with a slowdown of the same case.
    kind = [change.kind] if change.kind in SIDE_EFFECTS else []
    return digest(run_id, change.result.place, *kind)[:8]


def _belongs(change: Change, alert: Alert) -> bool:
    """Say whether the change is part of the alert, even if it was confirmed some nights later."""
    same_time = change.vouched_run < alert.opened_run or change.good.key == alert.last_good.key
    if (change.kind, alert.kind) == (AlertKind.MEMORY, AlertKind.SLOWER):
        same_builds = (change.good.key, change.result.build.key) == (
            alert.last_good.key,
            alert.first_bad.key,
        )
        is_late = change.vouched_run < alert.opened_run and change.good.key == alert.last_good.key
        return (same_builds or is_late) and any(m.op == change.row.op for m in alert.members)
    if alert.kind != change.kind or not same_time:
        return False
    row, first = change.row, alert.members[0]
    if alert.shift:
        return alert.shift.fits(row) or any(m.case_id == row.case_id for m in alert.members)
    return row.op == first.op or (alert.kind == AlertKind.FAILING and row.reason == first.reason)


def new_member(change: Change, run_id: str, of_kind: AlertKind, announced_run: str = "") -> Member:
    figures = "ratio", "ratio_low", "ratio_high", "baseline_us", "candidate_us"
    return Member(
        testbed=change.result.testbed,
        threads=change.result.threads,
        good=change.good.key,
        joined_run=run_id,
        seen_run=run_id,
        explanation=change.explanation,
        good_run=change.good_run,
        vouched_run=change.vouched_run,
        announced_run=announced_run,
        excess=change.row.ratio,
        kind=None if change.kind == of_kind else change.kind,
        median_us=change.result.median_us,
        launch_us=change.result.launch_us,
        timer=change.result.efficiency_columns.get("timer"),
        limit_percent=change.result.efficiency_columns.get("limit_percent"),
        **change.result.case.labels(),
        **{name: getattr(change.row, name) for name in (*figures, "reason", "metric", "metrics")},
    )
