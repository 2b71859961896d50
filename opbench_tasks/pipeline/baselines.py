"""Compares a shard's cases with every build that they must meet tonight."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from opbench_tasks.base.cases import Case
from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.rounds import Measurement
from opbench_tasks.measure.target import Target
from opbench_tasks.pipeline.leads import add_leads
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import Plan
from opbench_tasks.store.store import Store
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.opening import open_target
from opbench_tasks.track.alerts import AlertKind
from opbench_tasks.track.pool_run import (
    REPLACED,
    BaselineComparison,
    Result,
    Role,
    confirmed_failure,
    read_pool_run,
    write_comparisons,
)
from opbench_tasks.track.series import origin_is_due
from opbench_tasks.track.snapshots import read_ledger

_SAVE_EVERY_S = 30  # All of a shard's comparisons are one file.


@dataclass(frozen=True)
class _OpenBaseline:
    build: Build
    ready: Target | None
    problem: str | None = None  # Why it is not ready.


class Baselines:
    def __init__(self, settings: Settings, store: Store, plan: Plan, stack: ExitStack) -> None:
        """The plan is one shard's part. What the store holds of it is not done again."""
        self._settings, self._store, self._plan = settings, store, plan
        pool_run = self.pool_run = read_pool_run(store, plan)
        self._stack, self._ledger = stack, read_ledger(store, plan.track, before=plan.run_id)
        needed = [build.target for build in self._ledger.needed_builds(plan.run_id).values()]
        owner = f"{store.location} {plan.track} {pool_run.pool}"
        settings.cache.keep(owner, needed + plan.targets())

        last = self._ledger.builds.get(self._ledger.last_builds.get(pool_run.pool, ""))
        self._baseline: Target | Build | None = plan.baseline
        if not plan.baseline and plan.paired and last and last.runs_beside(plan.target):
            # Another thread count is another series, and no regression.
            self._baseline = last if last.target.threads == plan.target.threads else None
        self._opened: _OpenBaseline | None = None
        # By case: the comparison that is under way, with its role and its baseline.
        self._trials: dict[str, tuple[Role, Build | None, Trial]] = {}
        self._saved_at = time.monotonic()
        stack.callback(self._save)

    @property
    def screens(self) -> bool:
        return self._baseline is not None

    def open_for_screening(self) -> Target | None:
        if self._baseline and not self._opened:
            self._opened = self._open(self._baseline, self._stack)
        return self._opened.ready if self._opened else None

    def screen(
        self, case: Case, row: Mapping[str, Any], wave_id: str, found: Sequence[Measurement]
    ) -> None:
        """Take in a row of the results, and the first wave's measurements behind it."""
        self.pool_run.results[case.case_id] = Result.of(case, Build.of(self._plan.target, row), row)
        if self._opened and len(found) == 2 and row["status"] != Status.SKIPPED:
            self._trial(case, Role.BASELINE, self._opened.build).add(wave_id, *found)

    def settle(self, target: Target) -> None:
        timed = [one for one in self.pool_run.results.values() if one.status != Status.SKIPPED]
        working = [result for result in timed if result.status == Status.OK]
        if timed and self._baseline:
            self.open_for_screening()
            assert self._opened
            self._compare(Role.BASELINE, target, self._opened, timed)
        if self._plan.paired:
            self._compare_with_earlier(Role.LAST_GOOD, target, self._last_good(working))
            self._compare_with_earlier(Role.ORIGIN, target, self._origins(working))
        if working and self._plan.anchor:
            with ExitStack() as stack:
                self._compare(Role.ANCHOR, target, self._open(self._plan.anchor, stack), working)
        self._retry(target, [result for result in timed if result.status != Status.OK])

    def save_now_and_then(self) -> None:
        if time.monotonic() - self._saved_at > _SAVE_EVERY_S:
            self._save()

    def _save(self, inconclusive_too: bool = False) -> None:
        """A stored comparison is final, so one that more waves may decide is kept back."""
        done = [c for c, (*_, t) in self._trials.items() if inconclusive_too or not t.undecided]
        for case_id in done:
            role, build, trial = self._trials.pop(case_id)
            comparison = BaselineComparison(role, build, trial.result)
            self.pool_run.comparisons[case_id][comparison.key] = comparison
        if done:
            write_comparisons(self._store, self.pool_run)
        self._saved_at = time.monotonic()

    def _last_good(self, results: list[Result]) -> Iterable[tuple[str, Result]]:
        standing = self._ledger.standing()
        for result in results:
            keys = {series.good} if (series := self._ledger.series_of(result)) else set()
            for alert, member in standing.get(result.case.case_id, ()):
                here = member.place == result.place
                if here and alert.kind != AlertKind.FAILING and self._ledger.is_watched(alert):
                    keys.add(member.good)
            yield from ((key, result) for key in keys)

    def _origins(self, results: list[Result]) -> Iterable[tuple[str, Result]]:
        for result in results:
            series = self._ledger.series_of(result)
            if series and origin_is_due(series, self._made(result), self._plan.run_id):
                yield series.origin, result

    def _compare_with_earlier(
        self, role: Role, target: Target, due: Iterable[tuple[str, Result]]
    ) -> None:
        by_build = defaultdict(list)
        for key, result in due:
            runs = self._ledger.builds[key].runs_beside(self._plan.target)
            if runs and key not in self._made(result):
                by_build[key].append(result)
        for key, results in by_build.items():
            with ExitStack() as stack:
                self._compare(role, target, self._open(self._ledger.builds[key], stack), results)

    def _compare(
        self, role: Role, target: Target, baseline: _OpenBaseline, results: list[Result]
    ) -> None:
        left = [result for result in results if baseline.build.key not in self._made(result)]
        trials = [self._trial(result.case, role, baseline.build) for result in left]
        if not baseline.ready:
            for trial in trials:
                trial.close(Verdict.NO_BASELINE, baseline.problem)
        if baseline.ready and any(trial.undecided for trial in trials):
            logging.getLogger("opbench").info("Against the %s, %s", role, baseline.build)
        sides, key = [target, baseline.ready or target], baseline.build.key
        self._settle(trials, sides)
        if baseline.ready and add_leads(self._settings, self.pool_run, self._ledger, key, sides):
            write_comparisons(self._store, self.pool_run)

    def _retry(self, target: Target, failing: list[Result]) -> None:
        """A new failure is an alert only if fresh waves repeat it, with or without a baseline."""
        trials = []
        for result in failing:
            series, made = self._ledger.series_of(result), self._made(result)
            if series and series.worked and not confirmed_failure(made) and Role.RETRY not in made:
                trials.append(self._trial(result.case, Role.RETRY, None))
                trials[-1].add("", Measurement(result.status, result.error))
        self._settle(trials, [target])

    def _made(self, result: Result) -> Mapping[str, BaselineComparison]:
        return self.pool_run.comparisons[result.case.case_id]

    def _settle(self, trials: list[Trial], sides: list[Target]) -> None:
        settle(trials, sides, self._settings.timing, self._settings.compare, self.save_now_and_then)
        self._save(inconclusive_too=True)

    def _open(self, wanted: Target | Build, stack: ExitStack) -> _OpenBaseline:
        """A baseline that cannot be had costs its comparisons, and never the night's results."""
        expected = wanted if isinstance(wanted, Build) else Build(wanted, "", "unknown", None, {})
        try:
            cache, timing = self._settings.cache, self._settings.timing
            opened = stack.enter_context(open_target(expected.target, cache, timing))
            with closing(opened.wave):
                found = opened.build
        except OpbenchError as error:
            return _OpenBaseline(expected, None, str(error))
        if isinstance(wanted, Build) and found.key != wanted.key:
            return _OpenBaseline(wanted, None, REPLACED)
        return _OpenBaseline(found, opened.ready)

    def _trial(self, case: Case, role: Role, baseline: Build | None) -> Trial:
        """Return the case's trial that screening has begun, or a new one."""
        trial = Trial(case, self._settings.compare, self._plan.size)
        return self._trials.setdefault(case.case_id, (role, baseline, trial))[2]
