"""The state of a track after some runs, and how one more run changes it. There is no I/O here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.compare.displacement import FAR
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
from opbench_tasks.track.evidence import CaseEvidence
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
    may_run_later,
    measured_change,
    restart_series,
    with_result,
)
from opbench_tasks.track.suspects import Place, Suspect
from opbench_tasks.track.usual import with_usual_times_reset, with_usual_times_updated

Memberships = list[tuple[Alert, Member]]  # The alerts of one case, each with its entry for it.


class Ledger:
    def __init__(self, track: str, decisions: Decisions) -> None:
        self.track, self.decisions = track, decisions
        self.announced = Announced((), decisions)
        self.runs: list[str] = []  # The runs that are included, the oldest first.
        self.unread: list[str] = []  # The included runs whose rows could not be read.
        self.unreadable: list[str] = []  # Why those runs, or other files, could not be read.
        self.builds: dict[str, Build] = {}  # By key: the builds that later runs may compare with.
        self.last_builds: dict[str, str] = {}  # By pool: the key of the build that it timed last.
        self.recent_builds: dict[str, str] = {}  # By key: the last run that timed the build.
        self.alerts: list[Alert] = []
        self.suspects: dict[Place, Suspect] = {}
        self.latest_series: dict[Place, Series] = {}  # The series with each place's last result.
        self._accepted_run = ""  # Accepting a run releases what had waited a month by then.
        self._by_key: dict[str, dict[str | None, Series]] = defaultdict(dict)

    def all_series(self) -> Iterator[Series]:
        return (series for by_inputs in self._by_key.values() for series in by_inputs.values())

    def put(self, series: Series) -> None:
        self._by_key[series.series_key].pop(None, None)  # Its entry from before it first worked.
        self._by_key[series.series_key][series.inputs] = series
        place = series.case_id, series.testbed, series.threads
        if series.run_id >= self.latest_series.get(place, series).run_id:
            self.latest_series[place] = series

    def series_of(self, result: Result) -> Series | None:
        by_inputs = self._by_key.get(result.series_key, {})
        if result.status == Status.OK:
            return by_inputs.get(result.inputs) or by_inputs.get(None)
        if result.case.device != "cpu" and result.place in self.latest_series:
            return self.latest_series[result.place]  # A failed row lacks the timer in its key.
        return max(by_inputs.values(), key=lambda series: series.run_id, default=None)

    def series_in(self, run_id: str, result: Result) -> Series | None:
        """Return the result's series with the usual times that hold in that run.

        Once the owner has accepted a suspect, its slower times are the usual ones.
        """
        if not (series := self.series_of(result)):
            return None
        suspect = self.suspects.get(result.place)
        is_accepted = suspect and suspect.ratio and not self.unless_accepted(suspect, run_id)
        if is_accepted or not series.usual_us:
            return with_usual_times_reset(series, series.good)
        return series

    def unrecovered_members(self) -> dict[str, Memberships]:
        """Return, by case id, the alerts that it has not recovered from, with the accepted ones."""
        members = defaultdict(list)
        for alert in self.alerts:
            for member in (member for member in alert.members if not member.fixed_run):
                members[member.case_id].append((alert, member))
        return members

    def unless_accepted(self, suspect: Suspect | None, run_id: str) -> Suspect | None:
        """Return the suspect, or None if the owner accepted it before that run."""
        accepted = (run for run in self.runs if self.decisions.was_accepted(run, run_id))
        return None if suspect and any(map(suspect.is_offered_by, accepted)) else suspect

    def last_accepted_before(self, run_id: str) -> str:
        """Return the latest run whose suspects the owner had accepted by then, or the first run."""
        accepted = (run for run in self.runs if self.decisions.was_accepted(run, run_id))
        return max(accepted, default=min(self.runs, default=run_id))

    def overdue(self) -> list[Series]:
        """List the last run's series that have waited a month for their last good build."""
        last = self.runs[-1] if self.runs else ""
        timed = (one for one in self.all_series() if one.run_id == last != one.paired_run)
        return [
            one for one in timed if one.status == Status.OK and is_expired(one.waits_since, last)
        ]

    def is_watched(self, alert: Alert) -> bool:
        return not alert.closed_run and alert.alert_id not in self.decisions.accepted

    def needed_builds(self, run_id: str | None = None) -> dict[str, Build]:
        """Return the builds that later runs may compare with.

        Given a run, leave out those of series that have stopped, and of accepted alerts.
        """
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
        """Return the run's build in a list if its pool also timed that build last time."""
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

    def take_in(self, run_id: str, pool_runs: list[PoolRun], suspects: list[Suspect]) -> None:
        """Add a run: update the series, open and close alerts, and keep the run's suspects.

        The `pool_runs` must have passed through `without_void_baselines`.
        """
        known, suspected = {s.case_id for s in self.all_series()}, {s.place for s in suspects}
        self._accepted_run = self.last_accepted_before(run_id)
        for pool_run in pool_runs:
            self._take_in_pool(pool_run, known, suspected)
        memberships = self.unrecovered_members()
        for _, member in (pair for own in memberships.values() for pair in own):
            if is_expired(member.seen_run, run_id):  # The case is no longer timed there.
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
            # If the run before a suspect is void, drop the suspect only if it can be found again.
            and not (suspect.good_can_run and suspect.good_run in self.decisions.void)
            and not any(_covers(*pair, suspect) for pair in memberships.get(suspect.case_id, ()))
        }
        for pool_run in pool_runs:
            self._update_usual_times(pool_run, memberships)
        self.builds = self.needed_builds()
        recent = self.recent_builds.items()
        self.recent_builds = {key: run for key, run in recent if not is_expired(run, run_id)}
        self.runs.append(run_id)

    def evidence(
        self,
        result: Result,
        series: Series | None,
        comparisons: Comparisons,
        memberships: Memberships,
        run_id: str,
    ) -> CaseEvidence:
        """Gather a result's comparisons and the alerts that apply to it."""
        alerted_members, accepted = defaultdict(list), []
        for alert, member in self.applying_to(result, memberships, run_id):
            alerted_members[alert.kind_for(member)].append(member)
            if self.decisions.was_accepted(alert.alert_id, run_id):
                accepted.append(member)
        can_run = bool(series and self.builds[series.good].runs_beside(result.build.target))
        return CaseEvidence(
            comparisons, series, alerted_members, accepted, self.recent_builds, can_run
        )

    def applying_to(self, result: Result, memberships: Memberships, run_id: str) -> Memberships:
        """Return the case's alerts on the result's testbed, and its accepted ones on any."""
        return [
            (alert, member)
            for alert, member in memberships
            if member.place == result.place or self.decisions.was_accepted(alert.alert_id, run_id)
        ]

    def _update_usual_times(self, pool_run: PoolRun, memberships: dict[str, Memberships]) -> None:
        """This follows the pruning of suspects, since a replay knows only those that remained."""
        for case_id, result in pool_run.results.items():
            if result.status == Status.OK and (series := self.series_of(result)):
                build, comparisons = result.build.key, pool_run.comparisons_of(case_id)
                suspect = self.suspects.get(result.place)
                is_alerted = any(
                    (member.place, member.joined_run) == (result.place, series.run_id)
                    for alert, member in memberships.get(case_id, ())
                    if alert.kind_for(member) == AlertKind.SLOWER
                )
                if not (suspect or is_alerted) and self._may_hide_a_step(series, comparisons):
                    continue
                self.put(with_usual_times_updated(series, build, comparisons, suspect, is_alerted))

    def _may_hide_a_step(self, series: Series, comparisons: Comparisons) -> bool:
        """Say whether a far step may have passed unsuspected because of a run that is now void.

        A replay knows only the suspects that were recorded. If the usual time followed such a step,
        no later run could find it.
        """
        times = (series.median_us, series.usual_us), (series.launch_us, series.usual_launch_us)
        is_far_above = any(now and usual and now > FAR * usual for now, usual in times)
        since = series.usual_run or ""
        follows_a_void = any(since < run < series.run_id for run in self.decisions.void)
        step = comparisons.get(series.usual_build or "")
        return is_far_above and follows_a_void and not (step and step.row.is_compared)

    def _take_in_pool(self, pool_run: PoolRun, known: set[str], suspected: set[Place]) -> None:
        run_id, memberships, changes = pool_run.plan.run_id, self.unrecovered_members(), []
        for case in pool_run.plan.cases():
            result = pool_run.results.get(case.case_id)
            if result is None or result.status == Status.SKIPPED:
                continue
            comparisons = pool_run.comparisons_of(case.case_id)
            own = self.applying_to(result, memberships.get(case.case_id, []), run_id)
            self._remember([result.build, *(p.baseline for p in comparisons.values())])
            self.last_builds[pool_run.pool] = result.build.key
            self.recent_builds[result.build.key] = run_id
            if before := self.series_in(run_id, result):
                self.put(before)
            self.suspects.pop(result.place, None)
            change = measured_change(before, comparisons) if before else None
            for alert, member in own:
                member.seen_run = run_id
                here = member.place == result.place
                if here and has_recovered(
                    alert.kind_for(member), member, result, comparisons, change
                ):
                    member.fixed_run = run_id
            is_known, is_suspect = case.case_id in known, result.place in suspected
            changes += self._advance(result, comparisons, run_id, is_known, is_suspect, own)
            after = self.series_of(result)
            if before and after and after.origin != before.origin:
                for member in (member for _, member in own if member.place == result.place):
                    member.excess = excess_of(member, comparisons, change) or member.excess
        self._raise(changes, run_id)

    def _raise(self, changes: list[Change], run_id: str) -> None:
        """Add each change to the alert that it was announced in, or to a fitting or new one."""
        by_id, unannounced = {alert.alert_id: alert for alert in self.alerts}, []
        for change in changes:
            if not (announced := self.announced.of(change, run_id, by_id)):
                unannounced.append(change)
                continue
            if announced.alert_id not in by_id:
                by_id[announced.alert_id] = new_alert(
                    change, run_id, announced.shift, announced.alert_id, announced.kind
                )
                self.alerts.append(by_id[announced.alert_id])
            by_id[announced.alert_id].members.append(
                new_member(change, run_id, announced.kind, announced.run_id)
            )
        for kind in AlertKind.SLOWER, AlertKind.FAILING, *SIDE_EFFECTS:
            watched = [alert for alert in self.alerts if self.is_watched(alert)]
            alike = [change for change in unannounced if change.kind == kind]
            self.alerts += raise_alerts(alike, watched, run_id)
        # A replay makes the alerts from their announcements, and so in another order.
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
        memberships: Memberships,
    ) -> list[Change]:
        """Update the result's series, and return the confirmed changes that no alert has yet."""
        earlier, last = self.series_of(result), self.latest_series.get(result.place)
        failed = confirmed_failure(comparisons)
        if earlier and (earlier.inputs is not None or result.status != Status.OK):
            series = earlier
        else:
            ran = [one for one in comparisons.values() if one.row.verdict != Verdict.NO_BASELINE]
            start = {one.role: one.key for one in ran}.get(Role.BASELINE)
            # The previous series may have been waiting for a verdict against an older build.
            tried = comparisons.get(last.good) if last and last.worked else None
            if last and tried and (tried.row.ratio or may_run_later(tried.row)):
                start = last.good
            series = begin_series(result, start, run_id)
            # A confirmed failure shows that the case worked in the baseline.
            series = replace(series, worked=series.worked or bool(failed))
        if earlier is None and case_is_known and not _is_same_work(last, result):
            self.put(series)  # A new testbed, version or set of inputs raises no alert tonight.
            return []

        evidence = self.evidence(result, series, comparisons, memberships, run_id)
        alerted, good_run = evidence.alerted_members, series.good_run
        changes = {}
        if result.status == Status.OK:
            for kind in AlertKind.SLOWER, *SIDE_EFFECTS:
                # An output that has changed back also differs from last night's. That is a fix.
                recovered = kind in SIDE_EFFECTS and any(m.fixed_run for m in alerted[kind])
                found = None if recovered else evidence.new_change(kind)
                if found := found or self._as_announced(kind, result, comparisons, run_id):
                    since = evidence.own_builds.get(found.key, "")
                    changes[kind] = as_alerted(kind, found.row), found.key, since
            corrected = {member.place for member in alerted[AlertKind.WRONG] if member.fixed_run}
            if AlertKind.SLOWER in changes or result.place in corrected:
                # Either an alert now watches the last good build, or that build's output was wrong.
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
        """Return the comparison behind a change that this run announced, if no alert has it.

        That happens in a replay, when an earlier run that finished late found the change first.
        """
        if not (found := self.announced.found_by(run_id, kind, result.place)):
            return None
        alerts = (alert for alert in self.alerts if alert.alert_id == found[0].alert_id)
        is_there = any(alert.has(kind, result.place) for alert in alerts)
        one = comparisons.get(found[1].good)
        return one if one and shows(kind, one.row) and not is_there else None


def _is_same_work(last: Series | None, result: Result) -> bool:
    """Say whether a new series differs from the case's previous one only in how it is timed."""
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
