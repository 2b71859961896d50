"""The state of a track after some runs, and what one more run makes of it. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from opbench_tasks.store.records import run_time
from opbench_tasks.targets.builds import Build
from opbench_tasks.track.alerts import Alert, Change, Member, has_recovered, raise_alerts
from opbench_tasks.track.decisions import Decisions
from opbench_tasks.track.night import Night, Paired, Result
from opbench_tasks.track.series import MEMORY, Series, begin, follow, record, restart

Place = tuple[str, str, int]


class Ledger:
    def __init__(self, decisions: Decisions) -> None:
        self.decisions = decisions
        self.runs: list[str] = []  # Those taken in, the oldest first.
        self.unreadable: list[str] = []  # Why others were not.
        self.builds: dict[str, Build] = {}  # By key.
        self.last_builds: dict[str, str] = {}  # By pool: the key of the build that it timed last.
        self.alerts: list[Alert] = []
        self._lineages: dict[str, dict[str | None, Series]] = defaultdict(dict)

    def all_series(self) -> Iterator[Series]:
        return (series for lineage in self._lineages.values() for series in lineage.values())

    def put(self, series: Series) -> None:
        self._lineages[series.lineage].pop(None, None)  # It was this one, before it first worked.
        self._lineages[series.lineage][series.inputs] = series

    def series_of(self, result: Result) -> Series | None:
        lineage = self._lineages.get(result.lineage, {})
        if result.status == "ok":
            return lineage.get(result.inputs) or lineage.get(None)
        return max(lineage.values(), key=lambda series: series.run_id, default=None)

    def standing(self) -> dict[Place, list[tuple[Alert, Member]]]:
        """The cases that have not recovered from an alert, accepted ones too."""
        members = defaultdict(list)
        for alert in self.alerts:
            for member in (member for member in alert.members if not member.fixed_run):
                members[member.place].append((alert, member))
        return members

    def is_watched(self, alert: Alert) -> bool:
        return not alert.closed_run and alert.alert_id not in self.decisions.accepted

    def needed_builds(self, run_id: str | None = None) -> dict[str, Build]:
        """Those that a later run may meet; with a run, those still worth keeping installed."""
        keys = set(self.last_builds.values())
        for series in self.all_series():
            if run_id is None or run_time(run_id) - run_time(series.run_id) < MEMORY:
                keys |= {series.good, series.origin}
        for alert in self.alerts:
            if run_id is None or self.is_watched(alert):
                keys |= {member.good for member in alert.members if not member.fixed_run}
        return {key: self.builds[key] for key in sorted(keys)}

    def take_in(self, night: Night) -> None:
        run_id, standing = night.plan.run_id, self.standing()
        known = {series.case_id for series in self.all_series()}
        alerted = {place[0] for place, own in standing.items() if _any_slower(own)}
        changes = []
        for shard in night.plan.shards:
            for case in shard.cases():
                result = night.results.get(case.case_id)
                if result is None or result.status == "skipped":
                    continue
                paired = night.paired.get(case.case_id, {})
                self._remember([result.build, *(p.baseline for p in paired.values())])
                self.last_builds[shard.pool] = result.build.key
                for alert, member in standing.get(result.place, ()):
                    if has_recovered(alert.kind, member, result, paired):
                        member.fixed_run = run_id
                change = self._advance(result, paired, run_id, case.case_id in known, alerted)
                changes += [change] if change else []
        watched = [alert for alert in self.alerts if self.is_watched(alert)]
        for failing in (False, True):
            own = [change for change in changes if (change.result.status != "ok") == failing]
            self.alerts += raise_alerts(own, watched, run_id)
        self.runs.append(run_id)

    def _remember(self, builds: Iterable[Build | None]) -> None:
        self.builds.update((build.key, build) for build in builds if build)

    def _advance(
        self,
        result: Result,
        paired: Mapping[str, Paired],
        run_id: str,
        case_is_known: bool,
        alerted: set[str],
    ) -> Change | None:
        earlier = self.series_of(result)
        if earlier and earlier.inputs is not None:
            series = earlier
        else:
            ran = {p.role: key for key, p in paired.items() if p.row.verdict != "no baseline"}
            series = begin(result, ran.get("baseline"), run_id)
        if earlier is None and case_is_known:  # Another testbed, method or benchmark version.
            self.put(series)
            return None

        good, change = self.builds[series.good], None
        if result.status != "ok":
            failed = [p.row for p in paired.values() if p.row.verdict == "candidate failed"]
            if failed and (series.worked or earlier is None):
                change = Change(result, failed[0], good, series.good_run)
                series = replace(series, worked=False)
        elif change := self._slowdown(series, result, paired, alerted):
            # The alert takes over the last good build, and the series watches for the next change.
            series = restart(series, result.build, run_id)
        else:
            series = follow(series, good, result.build, paired, run_id)
        self.put(record(series, result, run_id))
        return change

    def _slowdown(
        self, series: Series, result: Result, paired: Mapping[str, Paired], alerted: set[str]
    ) -> Change | None:
        since = {series.origin: series.origin_run, series.good: series.good_run}
        # A fixed baseline shows one slowdown night after night, and only the first time is news.
        others = [] if series.case_id in alerted else list(paired)
        for key in (series.good, series.origin, *others):
            if key in paired and paired[key].row.verdict == "slower":
                return Change(result, paired[key].row, self.builds[key], since.get(key, ""))
        return None


def _any_slower(members: list[tuple[Alert, Member]]) -> bool:
    return any(alert.kind == "slower" for alert, _ in members)
