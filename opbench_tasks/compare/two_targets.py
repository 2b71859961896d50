"""Compares two targets on this machine: the whole of `opbench compare`."""

import logging
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from opbench_tasks.base.cases import BrokenFile, Selection
from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.verdicts import Reason, Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.metrics import ON_ACCELERATORS, result_for
from opbench_tasks.compare.pairing import pair
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.trial import Trial
from opbench_tasks.compare.weights import ModelStep, weigh
from opbench_tasks.discovery.discover import among
from opbench_tasks.discovery.suite import suite_files
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.seats import take_seat
from opbench_tasks.measure.spread import median_us
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.testbed import describe_machine
from opbench_tasks.measure.timing import Timing
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.opening import open_target
from opbench_tasks.targets.resolve import resolve
from opbench_tasks.targets.trees import from_merge_base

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
    own_files: dict[str, str] = field(default_factory=dict)  # As in `Pairing`, like the next.
    edited_helpers: list[str] = field(default_factory=list)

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
        rows = [row.as_row() | builds for row in self.rows]
        if any(row.device != "cpu" for row in self.rows):
            for own, row in zip(rows, self.rows, strict=True):
                for metric in ON_ACCELERATORS:
                    found = result_for(metric, row.metrics)
                    own[f"{metric}_verdict"] = found.verdict if found else None
                    own[f"{metric}_ratio"] = found.ratio if found else None
        if self.step:
            shares = {c.row.case_id: (100 * c.share, 100 * c.change()) for c in self.step.cases}
            for own, row in zip(rows, self.rows, strict=True):
                share, change = shares.get(row.case_id, (None, None))
                own |= {"step_share_percent": share, "step_change_percent": change}
        return rows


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
    files, baseline = suite_files(selection.suite), from_merge_base(baseline, candidate)
    with ExitStack() as stack:
        stack.enter_context(take_seat(timing, (candidate, baseline), selection.may_use_cuda))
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
        pairing = pair(other, own, selection)
        devices = dict.fromkeys(case.device for case in pairing.cases)
        earlier_models, models = (side.device_models(devices) for side in (other, own))
        for side in own, other:
            side.wave.close()
        cases = among(pairing.cases, only)
        trials = [
            (_NewCaseTrial if case.case_id in pairing.new else Trial)(case, rules, len(cases))
            for case in cases
        ]
        for trial in trials:
            trial.baseline_case = pairing.earlier.get(trial.case.case_id)
            if trial.case.device not in models:
                is_lost = trial.case.device in earlier_models
                verdict = Verdict.CANDIDATE_FAILED if is_lost else Verdict.SKIPPED
                trial.close(verdict, Reason.NO_DEVICE, f"no {trial.case.device} device")
        try:
            paired = [trial for trial in trials if not isinstance(trial, _NewCaseTrial)]
            settle(paired, [own.ready, other.ready], timing, rules)
            for number, trial in enumerate(trials):
                is_new = trial.case.case_id in pairing.newly_named
                if is_new and trial.result.verdict in (
                    Verdict.BASELINE_FAILED,
                    Verdict.BOTH_FAILED,
                ):
                    trials[number] = _NewCaseTrial(trial.case, rules, len(cases))
            settle([t for t in trials if isinstance(t, _NewCaseTrial)], [own.ready], timing, rules)
            interrupted = False
        except KeyboardInterrupt:
            interrupted = True
            for trial in (trial for trial in trials if trial.undecided):
                trial.close(Verdict.INCONCLUSIVE, Reason.INTERRUPTED, "interrupted")
    rows = [trial.result for trial in trials]
    return ComparisonReport(
        old,
        new,
        testbed=str(describe_machine(", ".join(filter(None, models.values())))["testbed"]),
        rows=rows,
        broken_files=pairing.broken_files,
        own_files=pairing.own_files,
        edited_helpers=pairing.edited_helpers,
        interrupted=interrupted,
        step=weigh(rows, {c.case_id: c.calls_per_step for c in cases if c.calls_per_step}),
    )


class _NewCaseTrial(Trial):
    """A case that only the candidate has. It is run all the same, since it may fail."""

    def add(
        self, wave_id: str, candidate: Measurement, baseline: Measurement | None = None
    ) -> None:
        super().add(wave_id, candidate)
        if candidate.samples_us and self.result.waves == 1:
            self.result = replace(self.result, candidate_us=median_us(candidate.samples_us))
            self.close(Verdict.NEW)
