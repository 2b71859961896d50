"""Chooses which of a case's comparisons counts, for its alerts and for its report alike. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass

from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.track.alerts import SIDE_EFFECTS, AlertKind, Member, has_worsened, shows
from opbench_tasks.track.pool_run import BaselineComparison, Comparisons, Role
from opbench_tasks.track.series import Series


@dataclass(frozen=True)
class Evidence:
    comparisons: Comparisons
    series: Series | None  # As it was before this run.
    alerted_members: Mapping[AlertKind, list[Member]]  # The case, in the alerts that still stand.
    accepted_members: list[Member]  # Those of them whose alerts the owner has accepted.
    recent_builds: Mapping[str, str]  # By key: the last run that timed it.
    can_run_last_good: bool  # It is worth looking for, beside tonight's target.

    @property
    def own_builds(self) -> dict[str, str]:
        """The series' last good build and then its origin, each with the run that timed it."""
        if not (series := self.series):
            return {}
        builds = {series.good: series.good_run}
        builds.setdefault(series.origin, series.origin_run)
        return builds

    @property
    def has_met_last_good(self) -> bool:
        one = self.comparisons.get(self.series.good) if self.series else None
        return bool(one and one.row.is_compared)

    def suspicion(self) -> BaselineComparison | None:
        """Return the comparison that suggests a slowdown which no alert has, if one does."""
        doubtful = (one for one in self._ranked() if one.row.is_suspect and one.row.ratio)
        return next((one for one in doubtful if self._is_news(AlertKind.SLOWER, one)), None)

    def news(self, kind: AlertKind) -> BaselineComparison | None:
        """Return the comparison that raises an alert of this kind, if one does."""
        showing = (one for one in self._ranked() if shows(kind, one.row))
        return next((one for one in showing if self._is_news(kind, one)), None)

    def for_time(self) -> BaselineComparison | None:
        """Return the comparison that gives the verdict: any slowdown, doubt or baseline's."""
        watched = {m.good for members in self.alerted_members.values() for m in members}
        watched -= self.own_builds.keys()  # These only tell whether an earlier alert is fixed.
        usable = [o for o in self._ranked() if o.key not in watched or o.role != Role.LAST_GOOD]
        slower = [one for one in usable if one.row.verdict == Verdict.SLOWER]
        baseline = [one for one in usable if one.role == Role.BASELINE]
        own = [one for one in usable if one.key in self.own_builds or one.role == Role.LAST_GOOD]
        doubts = [one for one in own if one.row.verdict == Verdict.INCONCLUSIVE]
        timed = (one for one in [*doubts, *slower, *baseline, *usable] if one.row.is_compared)
        return self.news(AlertKind.SLOWER) or self.suspicion() or next(timed, None)

    def _ranked(self) -> list[BaselineComparison]:
        order = [*self.own_builds, *Role]
        return sorted(
            self.comparisons.values(),
            key=lambda one: order.index(one.key if one.key in order else one.role),
        )

    def _is_news(self, kind: AlertKind, one: BaselineComparison) -> bool:
        """A fixed baseline shows one change night after night. Only the first time is news."""
        members = self.alerted_members[kind]
        if kind in SIDE_EFFECTS:
            is_last_good = self.series and one.key == self.series.good
            return all(m.good != one.key for m in members) if is_last_good else not members
        # Only an alert that has come since the baseline can be what the comparison shows.
        is_own, timed_run = bool(self.own_builds.get(one.key)), self.recent_builds.get(one.key, "")
        rivals = [
            m for m in members if m.good == one.key or not (is_own or m.joined_run <= timed_run)
        ]
        if rivals and all(member in self.accepted_members for member in rivals):
            return has_worsened(rivals, one.row)
        return all(m.good == one.key and has_worsened([m], one.row) for m in rivals)
