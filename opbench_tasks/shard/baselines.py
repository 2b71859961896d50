"""Compares a shard's cases with every build that they must meet tonight."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from opbench_tasks.cases import Case
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.trial import Trial
from opbench_tasks.errors import OpbenchError
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.wave import Measurement, open_wave
from opbench_tasks.settings import Settings
from opbench_tasks.store.records import Plan, Shard
from opbench_tasks.store.store import Store
from opbench_tasks.targets.builds import Build, describe
from opbench_tasks.track.night import (
    REPLACED,
    RETRY,
    Night,
    Paired,
    Result,
    confirmed_failure,
    read_night,
    write_paired,
)
from opbench_tasks.track.series import origin_is_due
from opbench_tasks.track.snapshots import read_ledger


@dataclass(frozen=True)
class _Opened:
    build: Build
    ready: Target | None
    problem: str | None = None  # Why it is not ready.


class Baselines:
    def __init__(
        self, settings: Settings, store: Store, plan: Plan, shard: Shard, stack: ExitStack
    ) -> None:
        self._settings, self._store, self._plan, self._shard = settings, store, plan, shard
        self._stack, self._ledger = stack, read_ledger(store, plan.track, before=plan.run_id)
        needed = [build.target for build in self._ledger.needed_builds(plan.run_id).values()]
        named = filter(None, [plan.target, plan.baseline, plan.anchor])
        settings.cache.keep(f"{store.location} {plan.track}", [*needed, *named])

        last = self._ledger.builds.get(self._ledger.last_builds.get(shard.pool, ""))
        self._baseline: Target | Build | None = plan.baseline
        if not plan.baseline and plan.paired and last and last.runs_beside(plan.target):
            # Another thread count is another series, and no regression.
            self._baseline = last if last.target.threads == plan.target.threads else None
        self._cases = sum(1 for _ in plan.cases())
        self._opened: _Opened | None = None
        self._screened: dict[str, Trial] = {}

    @property
    def screens(self) -> bool:
        return self._baseline is not None

    def open_for_screening(self) -> Target | None:
        if self._baseline and not self._opened:
            self._opened = self._open(self._baseline, self._stack)
        return self._opened.ready if self._opened else None

    def screen(self, case: Case, wave_id: str, measurements: Sequence[Measurement]) -> None:
        if len(measurements) == 2:
            self._screened[case.case_id] = self._trial(case)
            self._screened[case.case_id].add(wave_id, *measurements)

    def settle(self, target: Target) -> None:
        """Works from the store, so that a resumed shard does only what is left."""
        night = read_night(self._store, self._plan.run_id, self._shard)
        timed = [result for result in night.results.values() if result.status != "skipped"]
        working = [result for result in timed if result.status == "ok"]
        if timed and self._baseline:
            self.open_for_screening()
            assert self._opened
            self._compare(night, "baseline", target, self._opened, timed, self._screened)
        if self._plan.paired:
            self._meet(night, "last good", target, self._last_good(working))
            self._meet(night, "origin", target, self._origins(night, working))
        if working and self._plan.anchor:
            with ExitStack() as stack:
                anchor = self._open(self._plan.anchor, stack)
                self._compare(night, "anchor", target, anchor, working, {})
        self._retry(night, target, [result for result in timed if result.status != "ok"])

    def _last_good(self, results: list[Result]) -> Iterable[tuple[str, Result]]:
        standing = self._ledger.standing()
        for result in results:
            keys = {series.good} if (series := self._ledger.series_of(result)) else set()
            for alert, member in standing.get(result.case.case_id, ()):
                here = member.place == result.place
                if here and alert.kind == "slower" and self._ledger.is_watched(alert):
                    keys.add(member.good)
            yield from ((key, result) for key in keys)

    def _origins(self, night: Night, results: list[Result]) -> Iterable[tuple[str, Result]]:
        for result in results:
            series, paired = self._ledger.series_of(result), night.paired[result.case.case_id]
            if series and origin_is_due(series, paired, self._plan.run_id):
                yield series.origin, result

    def _meet(
        self, night: Night, role: str, target: Target, due: Iterable[tuple[str, Result]]
    ) -> None:
        by_build = defaultdict(list)
        for key, result in due:
            runs = self._ledger.builds[key].runs_beside(self._plan.target)
            if runs and key not in night.paired[result.case.case_id]:
                by_build[key].append(result)
        for key, results in by_build.items():
            with ExitStack() as stack:
                opened = self._open(self._ledger.builds[key], stack)
                self._compare(night, role, target, opened, results, {})

    def _compare(
        self,
        night: Night,
        role: str,
        target: Target,
        baseline: _Opened,
        results: list[Result],
        screened: dict[str, Trial],
    ) -> None:
        key = baseline.build.key
        cases = [result.case for result in results if key not in night.paired[result.case.case_id]]
        trials = [screened.get(case.case_id) or self._trial(case) for case in cases]
        if baseline.ready:
            settle(trials, [target, baseline.ready], self._settings.timing, self._settings.compare)
        for trial in trials:
            if not baseline.ready:
                trial.close("no baseline", baseline.problem)
            night.paired[trial.case.case_id][key] = Paired(role, baseline.build, trial.result)
        write_paired(self._store, night, self._shard)

    def _retry(self, night: Night, target: Target, failing: list[Result]) -> None:
        """A new failure is an alert only if fresh waves repeat it, with or without a baseline."""
        trials = []
        for result in failing:
            series, paired = self._ledger.series_of(result), night.paired[result.case.case_id]
            if series and series.worked and not confirmed_failure(paired) and RETRY not in paired:
                trials.append(self._trial(result.case))
                trials[-1].add("", Measurement(result.status, result.error))
        settle(trials, [target], self._settings.timing, self._settings.compare)
        for trial in trials:
            night.paired[trial.case.case_id][RETRY] = Paired(RETRY, None, trial.result)
        if trials:
            write_paired(self._store, night, self._shard)

    def _open(self, wanted: Target | Build, stack: ExitStack) -> _Opened:
        """A baseline that cannot be had costs its comparisons, and never the night's results."""
        expected = wanted if isinstance(wanted, Build) else Build(wanted, "", "unknown", None, {})
        try:
            ready = stack.enter_context(self._settings.cache.ready(expected.target))
            with open_wave([ready], self._settings.timing) as wave:
                found = Build.of(expected.target, describe(wave.probes(1)[0], ready))
        except OpbenchError as error:
            return _Opened(expected, None, str(error))
        if isinstance(wanted, Build) and found.key != wanted.key:
            return _Opened(wanted, None, REPLACED)
        return _Opened(found, ready)

    def _trial(self, case: Case) -> Trial:
        return Trial(case, self._settings.compare, self._cases)
