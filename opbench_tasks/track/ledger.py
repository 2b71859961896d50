"""The state of a track after some runs, and what one more run makes of it. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.compare.displacement import UsualTimes
from opbench_tasks.targets.builds import Build
from opbench_tasks.track.alerts import (
    SIDE_EFFECTS,
    Alert,
    AlertKind,
    Change,
    Member,
    as_alerted,
    excess_of,
    has_recovered,
    new_alert,
    new_member,
    raise_alerts,
    shows,
)
from opbench_tasks.track.announcements import Announced
from opbench_tasks.track.decisions import Decisions
from opbench_tasks.track.evidence import Evidence
from opbench_tasks.track.pool_run import (
    BaselineComparison,
    Comparisons,
    PoolRun,
    Result,
    Role,
    confirmed_failure,
)
from opbench_tasks.track.series import (
    Series,
    advance_series,
    begin_series,
    is_expired,
    level_of,
    may_run_later,
    restart_series,
    with_result,
)
from opbench_tasks.track.suspects import Place, Suspect
from opbench_tasks.track.usual import moved_on, usual_times, with_its_last_times_as_usual

Standing = list[tuple[Alert, Member]]


class _Worked(NamedTuple):
    """A case that has worked in the run that is being taken in."""

    place: Place
    before: Series | None
    after: Series
    comparisons: Comparisons
    earlier_suspect: Suspect | None


class Ledger:
    def __init__(self, track: str, decisions: Decisions) -> None:
        self.track, self.decisions = track, decisions
        self.announced = Announced((), decisions)
        self.runs: list[str] = []  # Those taken in, the oldest first.
        self.unread: list[str] = []  # Those of them whose rows could not be read.
        self.unreadable: list[str] = []  # Why those, and any other file, could not.
        self.builds: dict[str, Build] = {}  # By key: those that a later run may meet.
        self.last_builds: dict[str, str] = {}  # By pool: the key of the build that it timed last.
        self.recent_builds: dict[str, str] = {}  # By key: the last run that timed it.
        self.alerts: list[Alert] = []
        self.suspects: dict[Place, Suspect] = {}
        self.latest_series: dict[Place, Series] = {}  # The one with each place's last result.
        self._accepted_run = ""  # It releases whatever had waited for a month by then.
        self._by_key: dict[str, dict[str | None, Series]] = defaultdict(dict)

    def all_series(self) -> Iterator[Series]:
        return (series for by_inputs in self._by_key.values() for series in by_inputs.values())

    def put(self, series: Series) -> None:
        self._by_key[series.series_key].pop(None, None)  # It was this one, before it first worked.
        self._by_key[series.series_key][series.inputs] = series
        place = series.case_id, series.testbed, series.threads
        if series.run_id >= self.latest_series.get(place, series).run_id:
            self.latest_series[place] = series

    def series_of(self, result: Result) -> Series | None:
        by_inputs = self._by_key.get(result.series_key, {})
        if result.status == Status.OK:
            return by_inputs.get(result.inputs) or by_inputs.get(None)
        if result.case.device != "cpu" and result.place in self.latest_series:
            return self.latest_series[result.place]  # Without a timer, its key is not its series'.
        return max(by_inputs.values(), key=lambda series: series.run_id, default=None)

    def standing(self) -> dict[str, Standing]:
        """Return, by case, the alerts that it has not recovered from, accepted ones too."""
        members = defaultdict(list)
        for alert in self.alerts:
            for member in (member for member in alert.members if not member.fixed_run):
                members[member.case_id].append((alert, member))
        return members

    def is_accepted(self, suspect: Suspect, run_id: str) -> bool:
        """Say whether the owner has, before that run, accepted one that offered this suspect."""
        decisions = self.decisions
        runs = (run for run in self.runs if run in decisions.accepted)
        return any(decisions.was_accepted(r, run_id) and suspect.is_offered_by(r) for r in runs)

    def usual_times(self, result: Result, run_id: str) -> UsualTimes | None:
        """Return what the last good build of the result's series should take in that run."""
        series = self.series_of(result)
        return usual_times(self._with_usual_times(series, run_id), result) if series else None

    def _with_usual_times(self, series: Series, run_id: str) -> Series:
        """The times of a suspect that the owner has accepted are the usual ones from then on."""
        suspect = self.suspects.get((series.case_id, series.testbed, series.threads))
        is_accepted = suspect and suspect.ratio and self.is_accepted(suspect, run_id)
        return (
            with_its_last_times_as_usual(series) if is_accepted or not series.usual_us else series
        )

    def _last_accepted_before(self, run_id: str) -> str:
        """Return the latest run whose suspects the owner had accepted by then, or the first run."""
        accepted = (run for run in self.runs if self.decisions.was_accepted(run, run_id))
        return max(accepted, default=min(self.runs, default=run_id))

    def overdue(self) -> list[Series]:
        """List the last run's series that have waited a month to meet their last good build."""
        last = self.runs[-1] if self.runs else ""
        timed = (one for one in self.all_series() if one.run_id == last != one.paired_run)
        return [
            one for one in timed if one.status == Status.OK and is_expired(one.waits_since, last)
        ]

    def is_watched(self, alert: Alert) -> bool:
        return not alert.closed_run and alert.alert_id not in self.decisions.accepted

    def needed_builds(self, run_id: str | None = None) -> dict[str, Build]:
        """Return the builds that a later run may meet; given a run, those still worth keeping."""
        keys = set(self.last_builds.values())
        keys |= {suspect.good for suspect in self.suspects.values() if suspect.good_can_run}
        for series in self.all_series():
            if run_id is None or not is_expired(series.run_id, run_id):
                keys |= {series.good, series.origin}
        for alert in self.alerts:
            if run_id is None or self.is_watched(alert):
                keys |= {member.good for member in alert.members if not member.fixed_run}
        return {key: self.builds[key] for key in sorted(keys)}

    def unchanged_in(self, pool_run: PoolRun) -> list[Build]:
        """List the builds of a coming run that are the very one that its pool timed last."""
        last = self.builds.get(self.last_builds.get(pool_run.pool, ""))
        timed = (one.build for one in pool_run.results.values() if one.status != Status.SKIPPED)
        distinct = {build.key: build for build in timed}.values()
        return [build for build in distinct if last and build.runs_as(last)][:1]

    def without_void_baselines(self, pool_run: PoolRun) -> PoolRun:
        """Drop the comparisons with builds that only a void run has timed."""
        named = {Role.RETRY, Role.ANCHOR, Role.BASELINE if pool_run.plan.baseline else None}
        known = self.builds.keys() | self.recent_builds.keys()
        comparisons = {
            case_id: {key: p for key, p in own.items() if key in known or p.role in named}
            for case_id, own in pool_run.comparisons.items()
        }
        return replace(pool_run, comparisons=comparisons)

    def take_in(self, run_id: str, pool_runs: Iterable[PoolRun], suspects: list[Suspect]) -> None:
        """Move the track on by one run, whose pools' parts are `without_void_baselines`.

        `suspects` are those that stand among the run's results.
        """
        known, suspected = {s.case_id for s in self.all_series()}, {s.place for s in suspects}
        self._accepted_run = self._last_accepted_before(run_id)
        worked = [one for own in pool_runs for one in self._take_in_pool(own, known, suspected)]
        standing = self.standing()
        for _, member in (pair for own in standing.values() for pair in own):
            if is_expired(member.seen_run, run_id):  # The case, or its testbed, is no more.
                member.fixed_run = run_id
        self.announced.mark(self.alerts)
        self.suspects = {
            suspect.place: replace(
                suspect,
                good_can_run=suspect.good_can_run and suspect.good in self.builds,
                is_abandoned=is_expired(suspect.seen_run, run_id),
            )
            for suspect in (*self.suspects.values(), *suspects)
            if not is_expired(suspect.seen_run, self._accepted_run)
            # One that no later run can find again stands, even if the run before it is voided.
            and not (suspect.good_can_run and suspect.good_run in self.decisions.void)
            and not any(_covers(*pair, suspect) for pair in standing.get(suspect.case_id, ()))
        }
        # Only the suspects that still stand are stored, so only those may count for a replay.
        for one in worked:
            suspect = self.suspects.get(one.place)
            self.put(_with_usual_after(one, bool(suspect and suspect.seen_run == run_id)))
        self.builds = self.needed_builds()
        recent = self.recent_builds.items()
        self.recent_builds = {key: run for key, run in recent if not is_expired(run, run_id)}
        self.runs.append(run_id)

    def evidence(
        self,
        result: Result,
        series: Series | None,
        comparisons: Comparisons,
        standing: Standing,
        run_id: str,
    ) -> Evidence:
        """Gather what decides the case."""
        alerted_members, accepted = defaultdict(list), []
        for alert, member in self.bearing_on(result, standing, run_id):
            alerted_members[alert.kind_for(member)].append(member)
            if self.decisions.was_accepted(alert.alert_id, run_id):
                accepted.append(member)
        can_run = bool(series and self.builds[series.good].runs_beside(result.build.target))
        return Evidence(comparisons, series, alerted_members, accepted, self.recent_builds, can_run)

    def bearing_on(self, result: Result, standing: Standing, run_id: str) -> Standing:
        """Return those of a case's alerts that hold for it here. An accepted one holds anywhere."""
        return [
            (alert, member)
            for alert, member in standing
            if member.place == result.place or self.decisions.was_accepted(alert.alert_id, run_id)
        ]

    def _take_in_pool(
        self, pool_run: PoolRun, known: set[str], suspected: set[Place]
    ) -> list[_Worked]:
        run_id, standing, changes, worked = pool_run.plan.run_id, self.standing(), [], []
        for case in pool_run.plan.cases():
            result = pool_run.results.get(case.case_id)
            if result is None or result.status == Status.SKIPPED:
                continue
            comparisons = pool_run.comparisons.get(case.case_id, {})
            own = self.bearing_on(result, standing.get(case.case_id, []), run_id)
            self._remember([result.build, *(p.baseline for p in comparisons.values())])
            self.last_builds[pool_run.pool] = result.build.key
            self.recent_builds[result.build.key] = run_id
            if before := self.series_of(result):
                self.put(before := self._with_usual_times(before, run_id))
            suspect = self.suspects.pop(result.place, None)
            level = level_of(before, comparisons) if before else None
            for alert, member in own:
                member.seen_run = run_id
                here = member.place == result.place
                if here and has_recovered(
                    alert.kind_for(member), member, result, comparisons, level
                ):
                    member.fixed_run = run_id
            is_known, is_suspect = case.case_id in known, result.place in suspected
            changes += self._advance(result, comparisons, run_id, is_known, is_suspect, own)
            after = self.series_of(result)
            if after and result.status == Status.OK:
                worked.append(_Worked(result.place, before, after, comparisons, suspect))
            if before and after and after.origin != before.origin:
                for member in (member for _, member in own if member.place == result.place):
                    member.excess = excess_of(member, comparisons, level) or member.excess
        self._raise(changes, run_id)
        return worked

    def _raise(self, changes: list[Change], run_id: str) -> None:
        """Give each change to the alert under which it has been announced, or else to any."""
        by_id, unannounced = {alert.alert_id: alert for alert in self.alerts}, []
        for change in changes:
            if not (told := self.announced.of(change, run_id, by_id)):
                unannounced.append(change)
                continue
            if told.alert_id not in by_id:
                by_id[told.alert_id] = new_alert(
                    change, run_id, told.shift, told.alert_id, told.kind
                )
                self.alerts.append(by_id[told.alert_id])
            by_id[told.alert_id].members.append(new_member(change, run_id, told.kind, told.run_id))
        for kind in AlertKind.SLOWER, AlertKind.FAILING, *SIDE_EFFECTS:
            watched = [alert for alert in self.alerts if self.is_watched(alert)]
            alike = [change for change in unannounced if change.kind == kind]
            self.alerts += raise_alerts(alike, watched, run_id)
        # In a replay they come from their announcements, in another order.
        self.alerts.sort(key=lambda alert: (alert.opened_run, alert.alert_id))

    def _remember(self, builds: Iterable[Build | None]) -> None:
        for build in filter(None, builds):
            if build.copy or not self.builds.get(build.key, build).copy:
                self.builds[build.key] = build

    def _advance(
        self,
        result: Result,
        comparisons: Comparisons,
        run_id: str,
        case_is_known: bool,
        is_suspect: bool,
        standing: Standing,
    ) -> list[Change]:
        earlier, last = self.series_of(result), self.latest_series.get(result.place)
        failed = confirmed_failure(comparisons)
        if earlier and (earlier.inputs is not None or result.status != Status.OK):
            series = earlier
        else:
            ran = [one for one in comparisons.values() if one.row.verdict != Verdict.NO_BASELINE]
            start = {one.role: one.key for one in ran}.get(Role.BASELINE)
            # The series before it may have been waiting for a verdict against an older build.
            tried = comparisons.get(last.good) if last and last.worked else None
            if last and tried and (tried.row.ratio or may_run_later(tried.row)):
                start = last.good
            series = begin_series(result, start, run_id)
            series = replace(series, worked=series.worked or bool(failed))  # In the baseline.
        if earlier is None and case_is_known and not _is_same_work(last, result):
            self.put(series)  # Another testbed, benchmark version or set of inputs.
            return []

        evidence = self.evidence(result, series, comparisons, standing, run_id)
        alerted, good_run = evidence.alerted_members, series.good_run
        changes = {}
        if result.status == Status.OK:
            for kind in AlertKind.SLOWER, *SIDE_EFFECTS:
                # An output that has changed back differs from last night's too, and is no news.
                recovered = kind in SIDE_EFFECTS and any(m.fixed_run for m in alerted[kind])
                found = None if recovered else evidence.news(kind)
                if found := found or self._as_announced(kind, result, comparisons, run_id):
                    since = evidence.own_builds.get(found.key, "")
                    changes[kind] = as_alerted(kind, found.row), found.key, since
            righted = {member.place for member in alerted[AlertKind.WRONG] if member.fixed_run}
            if AlertKind.SLOWER in changes or result.place in righted:
                # An alert takes over the last good build, or those so far gave the wrong output.
                series = restart_series(series, result.build, run_id)
            else:
                builds = self.builds[series.good], result.build
                is_released = is_expired(series.waits_since, self._accepted_run)
                series = advance_series(
                    series, *builds, comparisons, run_id, is_suspect, is_released
                )
        elif failed and series.worked:
            series = replace(series, worked=False)
            if not any(member.place == result.place for member in alerted[AlertKind.FAILING]):
                changes[AlertKind.FAILING] = failed, series.good, good_run
        self.put(with_result(series, result, run_id, evidence.has_met_last_good))
        leads = {key: comparison.explanation for key, comparison in comparisons.items()}
        return [
            Change(kind, result, row, self.builds[key], since, good_run, leads.get(key))
            for kind, (row, key, since) in changes.items()
        ]

    def _as_announced(
        self, kind: AlertKind, result: Result, comparisons: Comparisons, run_id: str
    ) -> BaselineComparison | None:
        """Return what this run has announced, if a late run has since made it no news."""
        if not (found := self.announced.found_by(run_id, kind, result.place)):
            return None
        alerts = (alert for alert in self.alerts if alert.alert_id == found[0].alert_id)
        is_there = any(alert.has(kind, result.place) for alert in alerts)
        one = comparisons.get(found[1].good)
        return one if one and shows(kind, one.row) and not is_there else None


def _with_usual_after(night: _Worked, is_suspect: bool) -> Series:
    """Bring the usual times up to that night."""
    _, before, after, comparisons, earlier = night
    step = comparisons.get(before.good) if before else None
    has_moved_on = before and after.good_run == after.run_id
    is_measured = before and (before.good == after.good or (step and step.row.is_compared))
    if not after.usual_us or (has_moved_on and not is_measured):
        # It starts anew, with any slowdown in it that both sides shared and that still stands.
        slowed_by = earlier.ratio if is_suspect and earlier and earlier.is_displaced else None
        return with_its_last_times_as_usual(after, slowed_by or 1)
    if not has_moved_on:
        return after
    return moved_on(after, step.row if step else None, is_suspect)


def _is_same_work(last: Series | None, result: Result) -> bool:
    """Say whether a new series differs from the last at its place only in how it is timed."""
    if not last or last.benchmark_version not in (None, result.benchmark_version):
        return False
    return last.inputs == result.inputs or None in (last.inputs, result.inputs)


def _covers(alert: Alert, member: Member, suspect: Suspect) -> bool:
    """Say whether the alert has confirmed what the suspect was suspected of."""
    if (
        suspect.is_displaced
        or member.place != suspect.place
        or member.joined_run <= suspect.good_run
    ):
        return False
    if suspect.ratio is None or alert.kind_for(member) != AlertKind.SLOWER:
        return suspect.ratio is None and alert.kind == AlertKind.FAILING
    is_as_large = (member.ratio_high or 0) >= (suspect.ratio_low or suspect.ratio)
    return member.good == suspect.good or (member.good_run <= suspect.good_run and is_as_large)
