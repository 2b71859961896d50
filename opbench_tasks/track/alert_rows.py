"""The form in which summaries, posts, the dashboard and `opbench alerts` get an alert."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any

from opbench_tasks.base.wording import case_title, count, percent
from opbench_tasks.compare.metrics import slower_on_the_device
from opbench_tasks.store.records import BisectAnswer, run_time
from opbench_tasks.targets.code import changed_parts
from opbench_tasks.track.alerts import Alert, AlertKind, Member
from opbench_tasks.track.decisions import AlertState
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.suspects import FAILURE_RATIO

_INTERNAL = ("good", "explanation", "good_run", "vouched_run", "announced_run", "excess")


@dataclass(frozen=True, kw_only=True)
class AlertRow:
    """One alert. The manual's reference describes the fields."""

    alert_id: str
    state: AlertState
    kind: AlertKind
    title: str
    last_good: str
    first_bad: str
    last_good_build_id: str
    first_bad_build_id: str
    commit_ranges: dict[str, str]
    opened_run: str
    closed_run: str | None
    note: str
    explanation: list[str]
    bisection: list[BisectAnswer]
    testbeds: list[str]
    cases: list[Member]
    track: str
    changed: list[str]
    announced_run: str

    @property
    def has_lapsed(self) -> bool:
        """Whether one of its cases was closed for no longer being timed, without recovering."""
        return any(case.fixed_run and case.fixed_run != case.seen_run for case in self.cases)

    def largest_first(self) -> list[Member]:
        return sorted(self.cases, key=_weight, reverse=True)

    def as_dict(self, listed: bool = True) -> dict[str, Any]:
        """Return the alert as plain values. A `listed` alert also has its track and dates."""
        row = asdict(self) | {"bisection": [answer.model_dump() for answer in self.bisection]}
        del row["announced_run"]
        row["cases"] = [
            {k: v for k, v in case.items() if k not in _INTERNAL} for case in row["cases"]
        ]
        for case in row["cases"]:
            case["kind"] = case["kind"] or self.kind
        if not listed:
            del row["track"]
            return row
        closed_at = run_time(self.closed_run) if self.closed_run else None
        return row | {"opened_at": run_time(self.opened_run), "closed_at": closed_at}


def by_weight(alerts: Iterable[AlertRow]) -> list[AlertRow]:
    """Sort by total slowdown, the largest first. Ten cases at +7% equal one that has doubled."""
    return sorted(alerts, key=lambda alert: -sum(map(_weight, alert.cases)))


def alert_rows(ledger: Ledger) -> list[AlertRow]:
    return [alert_row(alert, ledger) for alert in ledger.alerts]


def alert_row(alert: Alert, ledger: Ledger, run_id: str | None = None) -> AlertRow:
    """Return the alert's row. Given a run, use only the decisions made before its report."""
    decisions, day = ledger.decisions, (run_time(run_id) if run_id else datetime.now(UTC)).date()
    state = decisions.state(alert.alert_id, bool(alert.closed_run), day, run_id)
    good, bad = str(alert.last_good), str(alert.first_bad)
    if good == bad:
        good, bad = (f"{b}, build {b.build_id[:7]}" for b in (alert.last_good, alert.first_bad))
    parts = alert.last_good.parts, alert.first_bad.parts
    by_state = {AlertState.ACCEPTED: decisions.accepted, AlertState.MUTED: decisions.muted}
    notes = decisions.notes(alert.last_good_run or alert.opened_run, alert.opened_run)
    if decision := by_state.get(state, {}).get(alert.alert_id):
        notes += [f"until {decision.until}" if decision.until else "", decision.note]
    bisected = decisions.bisected.get(alert.alert_id)
    return AlertRow(
        alert_id=alert.alert_id,
        state=state,
        kind=alert.kind,
        title=_title(alert),
        last_good=good,
        first_bad=bad,
        last_good_build_id=alert.last_good.build_id,
        first_bad_build_id=alert.first_bad.build_id,
        commit_ranges=alert.first_bad.commits_since(alert.last_good),
        opened_run=alert.opened_run,
        closed_run=alert.closed_run,
        note="; ".join(filter(None, notes)),
        explanation=next((m.explanation for m in alert.first_members() if m.explanation), []),
        bisection=bisected.answers if bisected else [],
        testbeds=sorted({member.testbed for member in alert.members}),
        cases=[replace(member) for member in alert.members],  # Later runs change the originals.
        track=ledger.track,
        changed=changed_parts(*parts) if all(parts) else [],
        announced_run=alert.announced_run,
    )


def _weight(case: Member) -> float:
    return 0 if case.kind else math.log(case.ratio or FAILURE_RATIO)


def _title(alert: Alert) -> str:
    own = [member for member in alert.members if not member.kind]
    if not own:  # A replay has found only the growth of memory, and not the slowdown.
        return _title_of(replace(alert, kind=AlertKind.MEMORY), alert.members)
    more = len({member.case_id for member in alert.members if member.kind})
    grown = ", with more memory" + (f" in {more}" if len(alert.members) > 2 else "")
    parts = " and ".join(sorted({part for m in own for part in slower_on_the_device(m.metrics)}))
    return _title_of(alert, own) + (f" in {parts} time" if parts else "") + (grown if more else "")


def _title_of(alert: Alert, members: list[Member]) -> str:
    first = members[0]
    cases, ops = len({m.case_id for m in members}), len({m.op for m in members})
    what = case_title(vars(first))
    if cases > 1:
        what = f"{cases} cases of {first.op if ops == 1 else count(ops, 'operator')}"
    if (testbeds := len({m.testbed for m in members})) > 1:
        what += f" on {testbeds} testbeds"
    if alert.kind != AlertKind.SLOWER:
        return f"{what}: {first.reason}".partition("\n")[0]
    if alert.shift:
        return f"{what}: each about {alert.shift} slower"
    ratios = sorted(member.ratio or 1 for member in members)
    return f"{what}: {' to '.join(dict.fromkeys(map(percent, (ratios[0], ratios[-1]))))}"
