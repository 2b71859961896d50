"""Compares two targets on this machine: the whole of `opbench compare`."""

import logging
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from opbench_probe.choices import DEVICES, unknown
from opbench_tasks.base.cases import BrokenFile, Case, Selection
from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.trial import Trial
from opbench_tasks.compare.weights import ModelStep, weigh
from opbench_tasks.discovery.discover import discover
from opbench_tasks.discovery.suite import suite_files
from opbench_tasks.measure.seats import take_seat
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.testbed import describe_machine
from opbench_tasks.measure.timing import Timing
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.opening import open_target
from opbench_tasks.targets.resolve import resolve

_log = logging.getLogger("opbench")


@dataclass(frozen=True)
class ComparisonReport:
    baseline: Build
    candidate: Build
    testbed: str
    rows: list[Comparison]
    broken_files: list[BrokenFile]  # Those that neither side can import.
    interrupted: bool = False
    step: ModelStep | None = None  # Of the model, if the suite was traced from one.

    def require_a_timed_case(self) -> None:
        """A gate that has compared nothing must not pass."""
        if any(row.ratio for row in self.rows):
            return
        verdicts = Counter(row.verdict for row in self.rows)
        tally = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.items())
        why = next((f": {row.reason}" for row in self.rows if row.reason), "")
        raise WorkError(f"nothing was compared: no case was timed on both sides ({tally}){why}")

    def as_rows(self) -> list[dict[str, object]]:
        builds = {"baseline": str(self.baseline), "candidate": str(self.candidate)}
        if not self.step:
            return [vars(row) | builds for row in self.rows]
        shares = {c.row.case_id: (100 * c.share, 100 * c.change()) for c in self.step.cases}
        names = ("step_share_percent", "step_change_percent")
        return [
            vars(row)
            | builds
            | dict(zip(names, shares.get(row.case_id, (None, None)), strict=True))
            for row in self.rows
        ]


def compare_targets(
    baseline: Target,
    candidate: Target,
    selection: Selection,
    timing: Timing,
    rules: Rules,
    cache: Cache,
    only: Collection[str] = (),
) -> ComparisonReport:
    """Give each selected case a verdict, or `only` the cases with those ids or names."""
    for target in (target for target in (candidate, baseline) if not target.expected):
        target.interpreter()  # A slip in one is told before the other is installed.
    files = suite_files(selection.suite)
    with ExitStack() as stack:
        cuda = "cuda" in (selection.devices or DEVICES)
        stack.enter_context(take_seat(timing, (candidate, baseline), cuda))
        own, other = (
            stack.enter_context(
                open_target(resolve(target, cache.downloads), cache, timing, False, files)
            )
            for target in (candidate, baseline)
        )
        _log.info("Planning")
        for side in own, other:
            side.wave.launch()
        with ThreadPoolExecutor() as threads:
            old, new = threads.map(lambda side: side.build, (other, own))
            tries = [
                threads.submit(discover, side.wave, selection, files=side.loaded_files)
                for side in (other, own)
            ]
        # A case that one side cannot even declare is a case that this side fails.
        found = [one.result() for one in tries if not isinstance(one.exception(), UsageError)]
        found = found or [tries[-1].result()]
        earlier_models = other.device_models(DEVICES)
        models = own.device_models(earlier_models)
        for side in own, other:
            side.wave.close()
        declared = {case.case_id: case for side in found for case in side.cases}
        cases = _among([*declared.values()], only)
        trials = [Trial(case, rules, len(cases)) for case in cases]
        for trial in trials:
            if trial.case.device in DEVICES and trial.case.device not in models:
                is_lost = trial.case.device in earlier_models
                verdict = Verdict.CANDIDATE_FAILED if is_lost else Verdict.SKIPPED
                trial.close(verdict, f"no {trial.case.device} device")
        try:
            settle(trials, [own.ready, other.ready], timing, rules)
            interrupted = False
        except KeyboardInterrupt:
            interrupted = True
            for trial in (trial for trial in trials if trial.undecided):
                trial.close(Verdict.INCONCLUSIVE, "interrupted")
    broken = [{file.file for file in side.broken_files} for side in found]
    rows = [trial.result for trial in trials]
    return ComparisonReport(
        old,
        new,
        testbed=str(describe_machine(", ".join(filter(None, models.values())))["testbed"]),
        rows=rows,
        broken_files=[f for f in found[-1].broken_files if all(f.file in b for b in broken)],
        interrupted=interrupted,
        step=weigh(rows, {c.case_id: c.calls_per_step for c in cases if c.calls_per_step}),
    )


def _among(cases: list[Case], only: Collection[str]) -> list[Case]:
    names = {name for case in cases for name in (case.case_id, case.case_name)}
    for name in {*only} - names:
        why = unknown("case", name, (case.case_name for case in cases))
        if names.isdisjoint(only):
            raise UsageError(why)
        _log.warning("%s", why)
    return [case for case in cases if not only or case.case_id in only or case.case_name in only]
