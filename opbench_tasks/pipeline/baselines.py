"""Compares a shard's cases with every earlier build that is due tonight."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack

from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import CHANGED, Status, Verdict
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.target import Target
from opbench_tasks.pipeline.leads import add_leads
from opbench_tasks.pipeline.open_baselines import OpenBaseline, open_baseline
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import CoverageGap, Plan
from opbench_tasks.store.store import Store
from opbench_tasks.targets.builds import Build
from opbench_tasks.track.alerts import AlertKind
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import (
    BaselineComparison,
    Result,
    Role,
    confirmed_failure,
    read_pool_run,
    write_comparisons,
)
from opbench_tasks.track.series import origin_is_due
from opbench_tasks.track.usual import usual_times
from opbench_tasks.trends.creep import is_nominated
from opbench_tasks.trends.recent import read_levels_since_origin

_SAVE_EVERY_S = 30  # Each save rewrites the one file with all of the shard's comparisons.


class Baselines:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        plan: Plan,
        ledger: Ledger,
        tonight: Build,
        stack: ExitStack,
    ) -> None:
        """The plan holds only this shard. Comparisons that are already stored are not repeated."""
        self._settings, self._store, self._plan = settings, store, plan
        self._ledger, self._tonight, self._stack = ledger, tonight, stack
        self.pool_run = read_pool_run(store, plan)
        self.gaps: list[CoverageGap] = []
        last = ledger.builds.get(ledger.last_builds.get(self.pool_run.pool, ""))
        self._baseline: Target | Build | None = plan.baseline
        if not plan.baseline and plan.paired and last and self._is_another(last):
            # Another thread count starts another series, and must not read as a regression.
            self._baseline = last if last.target.threads == plan.target.threads else None
        self._opened: OpenBaseline | None = None
        # By case and the baseline's key: the comparison that is under way, with its role.
        self._trials: dict[tuple[str, str], tuple[Role, Build | None, Trial]] = {}
        self._shared_launches = {
            (member.place, member.good)
            for memberships in ledger.unrecovered_members().values()
            for _, member in memberships
            if member.shares_a_launch_shift
        }
        # The levels are read now, since the store may be down by the time that they are needed.
        case_ids = {case.case_id for case in plan.cases() if plan.paired}
        self._log_levels = read_levels_since_origin(store, ledger, case_ids)
        self._saved_at = time.monotonic()
        stack.callback(self._save_every_verdict)

    def open_for_screening(self) -> Target | None:
        if self._baseline and not self._opened:
            self._opened = self._open(self._baseline, self._stack)
        return self._opened.ready if self._opened else None

    def screen(self, result: Result, wave_id: str, found: Sequence[Measurement]) -> None:
        """Add a result, and start its trial with the measurements of the first wave."""
        self.pool_run.results[result.case.case_id] = result
        if self._opened and len(found) == 2 and result.status != Status.SKIPPED:
            self._trial(result.case, Role.BASELINE, self._opened.build).add(wave_id, *found)

    def settle(self, candidate: Callable[[], Target]) -> None:
        """Make every comparison that is due. `candidate` returns tonight's target."""
        timed = [one for one in self.pool_run.results.values() if one.status != Status.SKIPPED]
        working = [result for result in timed if result.status == Status.OK]
        if timed:
            self.open_for_screening()
        if self._plan.paired:  # Suspects come first, in case the deadline leaves too little time.
            self._compare_with_earlier(Role.LAST_GOOD, candidate, self._suspected(working))
        if self._opened:
            self._compare(Role.BASELINE, candidate, self._opened, timed)
        if self._plan.paired:
            self._compare_with_earlier(Role.LAST_GOOD, candidate, self._last_good(working))
            self._compare_with_earlier(Role.ORIGIN, candidate, self._origins(working))
        if working and self._plan.anchor:
            with ExitStack() as stack:
                self._compare(Role.ANCHOR, candidate, self._open(self._plan.anchor, stack), working)
        self._retry(candidate, [result for result in timed if result.status != Status.OK])

    def save_now_and_then(self) -> None:
        if time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self._save()

    def _save_every_verdict(self) -> None:
        """At the end of the shard, save each trial with a verdict, even if it wants more waves."""
        self._save(ended=[trial for *_, trial in self._trials.values() if trial.has_its_verdict])

    def _save(self, ended: Iterable[Trial] = ()) -> None:
        """Store the `ended` trials, and all others whose result can no longer change.

        A stored comparison is final. So a trial is held back if more waves may decide it, or if it
        has a launch time, which may still be judged together with those of other cases.
        """
        final = set(ended)
        final |= {t for *_, t in self._trials.values() if not (t.undecided or t.launch.found)}
        done = [key for key, (*_, trial) in self._trials.items() if trial in final]
        for case_id, key in done:
            role, build, trial = self._trials.pop((case_id, key))
            self.pool_run.comparisons[case_id][key] = BaselineComparison(role, build, trial.result)
        if done:
            write_comparisons(self._store, self.pool_run)
        self._saved_at = time.monotonic()

    def _is_another(self, build: Build) -> bool:
        return build.key != self._tonight.key and build.runs_beside(self._plan.target)

    def _suspected(self, results: list[Result]) -> Iterable[tuple[str, Result]]:
        for result in results:
            suspect = self._ledger.suspects.get(result.place)
            is_baseline = suspect and self._opened and self._opened.build.key == suspect.good
            if suspect and suspect.good_can_run and not is_baseline:
                yield suspect.good, result

    def _last_good(self, results: list[Result]) -> Iterable[tuple[str, Result]]:
        memberships = self._ledger.unrecovered_members()
        for result in results:
            series = self._ledger.series_of(result) or self._ledger.latest_series.get(result.place)
            keys = {series.good} if series else set()
            for alert, member in memberships.get(result.case.case_id, ()):
                here = member.place == result.place
                if here and alert.kind != AlertKind.FAILING and self._ledger.is_watched(alert):
                    keys.add(member.good)
            yield from ((key, result) for key in sorted(keys))

    def _origins(self, results: list[Result]) -> Iterable[tuple[str, Result]]:
        """Yield the origins that are due, and those of the cases that their levels nominate."""
        for result in results:
            series = self._ledger.series_of(result)
            step = self._made(result).get(series.good) if series else None
            if not (series and step and step.row.ratio) or step.row.verdict in CHANGED:
                continue
            log_level = self._log_levels.get(series.series_id, 0)
            if origin_is_due(series, self._plan.run_id) or is_nominated(log_level, step.row):
                yield series.origin, result

    def _compare_with_earlier(
        self, role: Role, candidate: Callable[[], Target], due: Iterable[tuple[str, Result]]
    ) -> None:
        by_build = defaultdict(list)
        for key, result in due:
            if self._is_another(self._ledger.builds[key]) and key not in self._made(result):
                by_build[key].append(result)
        for key, results in by_build.items():
            with ExitStack() as stack:
                self._compare(role, candidate, self._open(self._ledger.builds[key], stack), results)

    def _compare(
        self,
        role: Role,
        candidate: Callable[[], Target],
        baseline: OpenBaseline,
        results: list[Result],
    ) -> None:
        key = baseline.build.key
        left = [result for result in results if key not in self._made(result)]
        trials = [self._trial(result.case, role, baseline.build) for result in left]
        for result, trial in zip(left, trials, strict=True):
            trial.was_suspect = result.place in self._ledger.suspects
        if baseline.doubt and role == Role.ORIGIN:  # A false `same` would hide a real creep.
            baseline = OpenBaseline.replaced(baseline.build, baseline.doubt)
        if not baseline.ready:
            for trial in trials:
                trial.close(Verdict.NO_BASELINE, baseline.problem_code, baseline.problem)
            return self._save(ended=trials)
        series = (self._ledger.latest_series.get(result.place) for result in results)
        is_last_good = any(own and own.good == key for own in series)
        if baseline.doubt and is_last_good:
            what = "a baseline may have run new code"
            self.gaps.append(CoverageGap(what=what, why=baseline.doubt, doubts_baseline=True))
        if any(trial.undecided for trial in trials):
            logging.getLogger("opbench").info("Against the %s, %s", role, baseline.build)
        sides = [candidate(), baseline.ready]
        self._settle(trials, sides)
        if add_leads(self._settings, self.pool_run, self._ledger, key, sides):
            write_comparisons(self._store, self.pool_run)
        return None

    def _retry(self, candidate: Callable[[], Target], failing: list[Result]) -> None:
        """Time new failures again on their own. A failure opens an alert only if it repeats."""
        trials = []
        for result in failing:
            series, made = self._ledger.series_of(result), self._made(result)
            if series and series.worked and not confirmed_failure(made) and Role.RETRY not in made:
                trials.append(self._trial(result.case, Role.RETRY, None))
                trials[-1].add("", Measurement(result.status, result.error))
        if trials:
            self._settle(trials, [candidate()])

    def _made(self, result: Result) -> Mapping[str, BaselineComparison]:
        return self.pool_run.comparisons[result.case.case_id]

    def _settle(self, trials: list[Trial], sides: list[Target]) -> None:
        settle(trials, sides, self._settings.timing, self._settings.compare, self.save_now_and_then)
        self._save(ended=trials)

    def _open(self, wanted: Target | Build, stack: ExitStack) -> OpenBaseline:
        return open_baseline(self._settings, self._plan, wanted, stack)

    def _trial(self, case: Case, role: Role, baseline: Build | None) -> Trial:
        """Return the trial that the first wave started for the case, or else a new one."""
        key = case.case_id, baseline.key if baseline else Role.RETRY
        trial = Trial(case, self._settings.compare, self._plan.size)
        result = self.pool_run.results[case.case_id]
        series = self._ledger.series_in(self._plan.run_id, result)
        if baseline and series and series.usual_build == baseline.key:
            trial.usual = usual_times(series, result)
        trial.shared_a_launch_shift = (result.place, key[1]) in self._shared_launches
        trial.was_failing = bool(series and not series.worked)
        return self._trials.setdefault(key, (role, baseline, trial))[2]
