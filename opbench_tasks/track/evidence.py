"""Chooses which of a case's comparisons counts. Alerts and reports both use this choice."""

from collections.abc import Mapping
from dataclasses import dataclass

from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.track.alerts import SIDE_EFFECTS, AlertKind, Member, has_worsened, shows
from opbench_tasks.track.pool_run import BaselineComparison, Comparisons, Role
from opbench_tasks.track.series import Series


@dataclass(frozen=True)
class CaseEvidence:
    """One run's comparisons of a case, with what the ledger knew about the case before."""

    comparisons: Comparisons
    series: Series | None  # As it was before this run.
    alerted_members: Mapping[AlertKind, list[Member]]  # Its entries in unrecovered alerts.
    accepted_members: list[Member]  # The entries whose alerts the owner has accepted.
    recent_builds: Mapping[str, str]  # The last run that timed each build, by the build's key.
    can_run_last_good: bool  # Whether the last good build can be told apart from tonight's.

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

    def suspected_slowdown(self) -> BaselineComparison | None:
        """Return the comparison, if any, that suggests a slowdown which no alert covers."""
        doubtful = (one for one in self._ranked() if one.row.is_suspect and one.row.ratio)
        return next((one for one in doubtful if self._is_new(AlertKind.SLOWER, one)), None)

    def new_change(self, kind: AlertKind) -> BaselineComparison | None:
        """Return the comparison, if any, that raises a new alert of this kind."""
        showing = (one for one in self._ranked() if shows(kind, one.row))
        return next((one for one in showing if self._is_new(kind, one)), None)

    def deciding_comparison(self) -> BaselineComparison | None:
        """Return the comparison that gives the case its verdict.

        A new slowdown comes first, then a suspected one, an inconclusive comparison with one of the
        series' own builds, a known slowdown, and the comparison with the baseline.
        """
        watched = {m.good for members in self.alerted_members.values() for m in members}
        watched -= self.own_builds.keys()  # These builds only show whether an alert is fixed.
        usable = [o for o in self._ranked() if o.key not in watched or o.role != Role.LAST_GOOD]
        slower = [one for one in usable if one.row.verdict == Verdict.SLOWER]
        baseline = [one for one in usable if one.role == Role.BASELINE]
        own = [one for one in usable if one.key in self.own_builds or one.role == Role.LAST_GOOD]
        doubts = [one for one in own if one.row.verdict == Verdict.INCONCLUSIVE]
        timed = (one for one in [*doubts, *slower, *baseline, *usable] if one.row.is_compared)
        return self.new_change(AlertKind.SLOWER) or self.suspected_slowdown() or next(timed, None)

    def _ranked(self) -> list[BaselineComparison]:
        order = [*self.own_builds, *Role]
        return sorted(
            self.comparisons.values(),
            key=lambda one: order.index(one.key if one.key in order else one.role),
        )

    def _is_new(self, kind: AlertKind, one: BaselineComparison) -> bool:
        """Say whether no alert covers the change yet. A fixed baseline shows it every night."""
        members = self.alerted_members[kind]
        if kind in SIDE_EFFECTS:
            is_last_good = self.series and one.key == self.series.good
            return all(m.good != one.key for m in members) if is_last_good else not members
        # Only an alert that opened after the baseline was timed can explain the comparison.
        is_own, timed_run = bool(self.own_builds.get(one.key)), self.recent_builds.get(one.key, "")
        covering = [
            m for m in members if m.good == one.key or not (is_own or m.joined_run <= timed_run)
        ]
        if covering and all(member in self.accepted_members for member in covering):
            return has_worsened(covering, one.row)
        return all(m.good == one.key and has_worsened([m], one.row) for m in covering)
