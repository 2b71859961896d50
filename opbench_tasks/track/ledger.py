"""The state of a track after some runs, and what one more run makes of it. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.targets.builds import Build
from opbench_tasks.track.alerts import (
    SIDE_EFFECTS,
    Alert,
    AlertKind,
    Change,
    Member,
    as_alerted,
    has_recovered,
    raise_alerts,
)
from opbench_tasks.track.decisions import Decisions
from opbench_tasks.track.evidence import Evidence
from opbench_tasks.track.pool_run import Comparisons, PoolRun, Result, Role, confirmed_failure
from opbench_tasks.track.series import (
    Series,
    advance_series,
    begin_series,
    is_expired,
    restart_series,
    with_result,
)

Standing = list[tuple[Alert, Member]]


class Ledger:
    def __init__(self, track: str, decisions: Decisions) -> None:
        self.track, self.decisions = track, decisions
        self.runs: list[str] = []  # Those taken in, the oldest first.
        self.unreadable: list[str] = []  # Why others were not.
        self.builds: dict[str, Build] = {}  # By key.
        self.last_builds: dict[str, str] = {}  # By pool: the key of the build that it timed last.
        self.alerts: list[Alert] = []
        self._by_key: dict[str, dict[str | None, Series]] = defaultdict(dict)

    def all_series(self) -> Iterator[Series]:
        return (series for by_inputs in self._by_key.values() for series in by_inputs.values())

    def put(self, series: Series) -> None:
        self._by_key[series.series_key].pop(None, None)  # It was this one, before it first worked.
        self._by_key[series.series_key][series.inputs] = series

    def series_of(self, result: Result) -> Series | None:
        by_inputs = self._by_key.get(result.series_key, {})
        if result.status == Status.OK:
            return by_inputs.get(result.inputs) or by_inputs.get(None)
        return max(by_inputs.values(), key=lambda series: series.run_id, default=None)

    def standing(self) -> dict[str, Standing]:
        """Return, by case, the alerts that it has not recovered from, accepted ones too."""
        members = defaultdict(list)
        for alert in self.alerts:
            for member in (member for member in alert.members if not member.fixed_run):
                members[member.case_id].append((alert, member))
        return members

    def is_watched(self, alert: Alert) -> bool:
        return not alert.closed_run and alert.alert_id not in self.decisions.accepted

    def needed_builds(self, run_id: str | None = None) -> dict[str, Build]:
        """Return the builds that a later run may meet; given a run, those still worth keeping."""
        keys = set(self.last_builds.values())
        for series in self.all_series():
            if run_id is None or not is_expired(series.run_id, run_id):
                keys |= {series.good, series.origin}
        for alert in self.alerts:
            if run_id is None or self.is_watched(alert):
                keys |= {member.good for member in alert.members if not member.fixed_run}
        return {key: self.builds[key] for key in sorted(keys)}

    def without_void_baselines(self, pool_run: PoolRun) -> PoolRun:
        """Drop the comparisons with builds that only a void run has timed."""
        named = {Role.RETRY, Role.ANCHOR, Role.BASELINE if pool_run.plan.baseline else None}
        comparisons = {
            case_id: {key: p for key, p in own.items() if key in self.builds or p.role in named}
            for case_id, own in pool_run.comparisons.items()
        }
        return replace(pool_run, comparisons=comparisons)

    def take_in(self, run_id: str, pool_runs: Iterable[PoolRun]) -> None:
        """Move the track on by one run, whose pools' parts are `without_void_baselines`."""
        known = {series.case_id for series in self.all_series()}
        for pool_run in pool_runs:
            self._take_in_pool(pool_run, known)
        for _, member in (pair for own in self.standing().values() for pair in own):
            if is_expired(member.seen_run, run_id):  # The case, or its testbed, is no more.
                member.fixed_run = run_id
        self.runs.append(run_id)

    def _take_in_pool(self, pool_run: PoolRun, known: set[str]) -> None:
        run_id, standing, changes = pool_run.plan.run_id, self.standing(), []
        for case in pool_run.plan.cases():
            result = pool_run.results.get(case.case_id)
            if result is None or result.status == Status.SKIPPED:
                continue
            comparisons = pool_run.comparisons.get(case.case_id, {})
            own = standing.get(case.case_id, [])
            self._remember([result.build, *(p.baseline for p in comparisons.values())])
            self.last_builds[pool_run.pool] = result.build.key
            for alert, member in (pair for pair in own if pair[1].place == result.place):
                member.seen_run = run_id
                if has_recovered(alert.kind, member, result, comparisons):
                    member.fixed_run = run_id
            changes += self._advance(result, comparisons, run_id, case.case_id in known, own)
        watched = [alert for alert in self.alerts if self.is_watched(alert)]
        for kind in AlertKind.SLOWER, AlertKind.FAILING, *SIDE_EFFECTS:
            alike = [change for change in changes if change.kind == kind]
            self.alerts += raise_alerts(alike, watched, run_id)

    def _remember(self, builds: Iterable[Build | None]) -> None:
        self.builds.update((build.key, build) for build in builds if build)

    def _advance(
        self,
        result: Result,
        comparisons: Comparisons,
        run_id: str,
        case_is_known: bool,
        standing: Standing,
    ) -> list[Change]:
        earlier = self.series_of(result)
        failed = confirmed_failure(comparisons)
        if earlier and (earlier.inputs is not None or result.status != Status.OK):
            series = earlier
        else:
            ran = [one for one in comparisons.values() if one.row.verdict != Verdict.NO_BASELINE]
            series = begin_series(result, {p.role: p.key for p in ran}.get(Role.BASELINE), run_id)
            series = replace(series, worked=series.worked or bool(failed))  # In the baseline.
        if earlier is None and case_is_known:  # Another testbed, method or benchmark version.
            self.put(series)
            return []

        evidence = self.evidence(result, series, comparisons, standing)
        alerted, good_run = evidence.alerted_members, series.good_run
        changes = {}
        if result.status == Status.OK:
            for kind in AlertKind.SLOWER, *SIDE_EFFECTS:
                # An output that has changed back differs from last night's too, and is no news.
                recovered = kind in SIDE_EFFECTS and any(m.fixed_run for m in alerted[kind])
                if not recovered and (found := evidence.news(kind)):
                    since = evidence.own_builds.get(found.key, "")
                    changes[kind] = as_alerted(kind, found.row), found.key, since
            righted = {member.place for member in alerted[AlertKind.WRONG] if member.fixed_run}
            if AlertKind.SLOWER in changes or result.place in righted:
                # An alert takes over the last good build, or those so far gave the wrong output.
                series = restart_series(series, result.build, run_id)
            else:
                good = self.builds[series.good]
                series = advance_series(series, good, result.build, comparisons, run_id)
        elif failed and series.worked:
            series = replace(series, worked=False)
            if not any(member.place == result.place for member in alerted[AlertKind.FAILING]):
                changes[AlertKind.FAILING] = failed, series.good, good_run
        self.put(with_result(series, result, run_id))
        leads = {key: comparison.explanation for key, comparison in comparisons.items()}
        return [
            Change(kind, result, row, self.builds[key], since, good_run, leads.get(key))
            for kind, (row, key, since) in changes.items()
        ]

    def evidence(
        self, result: Result, series: Series | None, comparisons: Comparisons, standing: Standing
    ) -> Evidence:
        """Gather what decides the case. An accepted alert holds on every testbed."""
        alerted_members = defaultdict(list)
        for alert, member in standing:
            if member.place == result.place or alert.alert_id in self.decisions.accepted:
                alerted_members[alert.kind].append(member)
        return Evidence(comparisons, series, alerted_members)
