"""The state of a track after some runs, and what one more run makes of it. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from opbench_tasks.targets.builds import Build
from opbench_tasks.track.alerts import (
    SIDE_EFFECTS,
    Alert,
    Change,
    Member,
    has_recovered,
    has_worsened,
    raise_alerts,
    side_effect,
)
from opbench_tasks.track.decisions import Decisions
from opbench_tasks.track.night import RETRY, Night, Paired, Result, confirmed_failure
from opbench_tasks.track.series import Series, begin, follow, is_old, record, restart

Standing = list[tuple[Alert, Member]]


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

    def standing(self) -> dict[str, Standing]:
        """By case: the alerts that it has not recovered from, accepted ones too."""
        members = defaultdict(list)
        for alert in self.alerts:
            for member in (member for member in alert.members if not member.fixed_run):
                members[member.case_id].append((alert, member))
        return members

    def is_watched(self, alert: Alert) -> bool:
        return not alert.closed_run and alert.alert_id not in self.decisions.accepted

    def needed_builds(self, run_id: str | None = None) -> dict[str, Build]:
        """Those that a later run may meet; with a run, those still worth keeping installed."""
        keys = set(self.last_builds.values())
        for series in self.all_series():
            if run_id is None or not is_old(series.run_id, run_id):
                keys |= {series.good, series.origin}
        for alert in self.alerts:
            if run_id is None or self.is_watched(alert):
                keys |= {member.good for member in alert.members if not member.fixed_run}
        return {key: self.builds[key] for key in sorted(keys)}

    def counted(self, night: Night) -> Night:
        """The night, less its comparisons with builds that only a void run has timed."""
        named = {RETRY, "anchor", "baseline" if night.plan.baseline else ""}
        paired = {
            case_id: {key: p for key, p in own.items() if key in self.builds or p.role in named}
            for case_id, own in night.paired.items()
        }
        return replace(night, paired=paired)

    def take_in(self, run_id: str, nights: Iterable[Night]) -> None:
        """The nights are as `counted` gives them."""
        known = {series.case_id for series in self.all_series()}
        for night in nights:
            self._take_in_pool(night, known)
        for _, member in (pair for own in self.standing().values() for pair in own):
            if is_old(member.seen_run, run_id):  # The case, or its testbed, is no more.
                member.fixed_run = run_id
        self.runs.append(run_id)

    def _take_in_pool(self, night: Night, known: set[str]) -> None:
        run_id, standing, changes = night.plan.run_id, self.standing(), []
        for case in night.plan.cases():
            result = night.results.get(case.case_id)
            if result is None or result.status == "skipped":
                continue
            paired, own = night.paired.get(case.case_id, {}), standing.get(case.case_id, [])
            self._remember([result.build, *(p.baseline for p in paired.values())])
            self.last_builds[night.pool] = result.build.key
            for alert, member in _here(own, result):
                member.seen_run = run_id
                if has_recovered(alert.kind, member, result, paired):
                    member.fixed_run = run_id
            for change in self._advance(result, paired, run_id, case.case_id in known, own):
                found = paired.get(change.good.key)
                changes.append(replace(change, explanation=found.explanation if found else None))
        watched = [alert for alert in self.alerts if self.is_watched(alert)]
        for kind in ("slower", "failing", *SIDE_EFFECTS):
            alike = [change for change in changes if change.kind == kind]
            self.alerts += raise_alerts(alike, watched, run_id)

    def _remember(self, builds: Iterable[Build | None]) -> None:
        self.builds.update((build.key, build) for build in builds if build)

    def _advance(
        self,
        result: Result,
        paired: Mapping[str, Paired],
        run_id: str,
        case_is_known: bool,
        standing: Standing,
    ) -> list[Change]:
        earlier = self.series_of(result)
        failed = confirmed_failure(paired)
        if earlier and (earlier.inputs is not None or result.status != "ok"):
            series = earlier
        else:
            ran = {p.role: key for key, p in paired.items() if p.row.verdict != "no baseline"}
            series = begin(result, ran.get("baseline"), run_id)
            series = replace(series, worked=series.worked or bool(failed))  # In the baseline.
        if earlier is None and case_is_known:  # Another testbed, method or benchmark version.
            self.put(series)
            return []

        good, change = self.builds[series.good], None
        effects = [
            self._side_effect(kind, series, result, paired, standing) for kind in SIDE_EFFECTS
        ]
        if result.status != "ok":
            if failed and series.worked:
                series = replace(series, worked=False)
                if not any(a.kind == "failing" and m.place == result.place for a, m in standing):
                    change = Change(result, failed, good, series.good_run, series.good_run)
        elif change := self._slowdown(series, result, paired, standing):
            # The alert takes over the last good build, and the series watches for the next change.
            series = restart(series, result.build, run_id)
        elif any(alert.kind == "wrong" and m.fixed_run for alert, m in _here(standing, result)):
            series = restart(series, result.build, run_id)  # Its builds so far were the wrong ones.
        else:
            series = follow(series, good, result.build, paired, run_id)
        self.put(record(series, result, run_id))
        return [found for found in (change, *effects) if found]

    def _told(self, kind: str, result: Result, standing: Standing) -> list[Member]:
        return [
            member
            for alert, member in standing
            if alert.kind == kind
            and (member.place == result.place or alert.alert_id in self.decisions.accepted)
        ]

    def _side_effect(
        self,
        kind: str,
        series: Series,
        result: Result,
        paired: Mapping[str, Paired],
        standing: Standing,
    ) -> Change | None:
        """An output that has just changed back differs from last night's too, and is no news."""
        told = self._told(kind, result, standing)
        if result.status != "ok" or any(member.fixed_run for member in told):
            return None
        for key, found in sorted(paired.items(), key=lambda pair: pair[0] != series.good):
            fresh = all(member.good != key for member in told) if key == series.good else not told
            if fresh and (row := side_effect(kind, found.row)):
                since = {series.origin: series.origin_run, series.good: series.good_run}
                return Change(result, row, self.builds[key], since.get(key, ""), series.good_run)
        return None

    def _slowdown(
        self, series: Series, result: Result, paired: Mapping[str, Paired], standing: Standing
    ) -> Change | None:
        """A fixed baseline shows one slowdown night after night. Only the first time is news."""
        since = {series.origin: series.origin_run, series.good: series.good_run}
        told = self._told("slower", result, standing)
        for key in (series.good, series.origin, *paired):
            if key not in paired or (row := paired[key].row).verdict != "slower":
                continue
            rivals = [member for member in told if member.good == key or key not in since]
            if all(member.good == key and has_worsened(member, row) for member in rivals):
                return Change(result, row, self.builds[key], since.get(key, ""), series.good_run)
        return None


def _here(standing: Standing, result: Result) -> Standing:
    return [(alert, member) for alert, member in standing if member.place == result.place]
