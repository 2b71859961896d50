"""Compares two targets on this machine. This is the entry point of `opbench compare`."""

import logging
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field

from opbench_tasks.base.cases import BrokenFile, Selection
from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.base.verdicts import Reason, Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.metrics import ON_ACCELERATORS, result_for
from opbench_tasks.compare.model_step import ModelStep
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.settle import settle
from opbench_tasks.compare.step import StepTrial, steps_of
from opbench_tasks.compare.trial import Trial
from opbench_tasks.discovery.discover import among
from opbench_tasks.discovery.suite import suite_files
from opbench_tasks.gate.attempts import Attempts, NewCaseTrial
from opbench_tasks.gate.change import Change
from opbench_tasks.gate.outcomes import Outcome, outcome_of, remedy_for, with_output_gap_marked
from opbench_tasks.gate.pairing import pair
from opbench_tasks.measure.reservations import reserve
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.testbed import describe_machine
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave
from opbench_tasks.targets.builds import Build
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.opening import OpenTarget, open_target
from opbench_tasks.targets.resolve import resolve
from opbench_tasks.targets.trees import from_merge_base

_log = logging.getLogger("opbench")
_OF_THE_STEP = "verdict", "ratio", "ratio_low", "ratio_high"


@dataclass(frozen=True)
class ComparisonReport:
    baseline: Build
    candidate: Build
    testbed: str
    rows: list[Comparison]
    broken_files: list[BrokenFile]  # The files that neither side can import.
    interrupted: bool = False
    steps: list[ModelStep] = field(default_factory=list)  # One for each fully selected trace.
    own_files: dict[str, str] = field(default_factory=dict)  # As in `Attempts`.
    edited_files: list[str] = field(default_factory=list)  # As in `Attempts`.
    stopped_early: dict[str, str] = field(default_factory=dict)  # As in `Pairing`.

    @property
    def has_unchecked(self) -> bool:
        return bool(self.having(Outcome.UNCHECKED) or self.broken_files or self.stopped_early)

    @property
    def has_a_harmed_step(self) -> bool:
        """Whether any traced step is slower, or contains a call that fails or is unchecked."""
        lacking = {outcome_of(row) for step in self.steps for row in step.left_out}
        is_slower = any(step.whole.verdict == Verdict.SLOWER for step in self.steps)
        return is_slower or bool(lacking & {Outcome.FINDING, Outcome.UNCHECKED})

    def having(self, outcome: Outcome) -> list[Comparison]:
        return [row for row in self.rows if outcome_of(row) == outcome]

    @property
    def has_timed_a_case(self) -> bool:
        """Whether any case was timed on both sides, or any new case was timed on the candidate."""
        return any(row.ratio or row.verdict == Verdict.NEW for row in self.rows)

    def require_a_timed_case(self) -> None:
        """Raise WorkError if no case was timed: a gate that compared nothing must not pass."""
        if self.has_timed_a_case:
            return
        verdicts = Counter(row.verdict for row in self.rows)
        tally = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.items())
        why = next((f": {row.reason}" for row in self.rows if row.reason), "")
        raise WorkError(f"nothing was compared: no case was timed on both sides ({tally}){why}")

    def as_rows(self) -> list[dict[str, object]]:
        builds = {"baseline": str(self.baseline), "candidate": str(self.candidate)}
        rows = [
            row.as_row() | builds | {"outcome": outcome_of(row), "remedy": remedy_for(row)}
            for row in self.rows
        ]
        if any(row.device != "cpu" for row in self.rows):
            for own, row in zip(rows, self.rows, strict=True):
                for metric in ON_ACCELERATORS:
                    found = result_for(metric, row.metrics)
                    own[f"{metric}_verdict"] = found.verdict if found else None
                    own[f"{metric}_ratio"] = found.ratio if found else None
        if weighed := {c.row.case_id: (c, step) for step in self.steps for c in step.cases}:
            for own in rows:
                case, step = weighed.get(str(own["case_id"]), (None, None))
                own["step_share_percent"] = case and 100 * case.share
                own["step_change_percent"] = case and 100 * case.change
                own |= {f"step_{name}": step and getattr(step.whole, name) for name in _OF_THE_STEP}
        return rows


def compare_targets(
    baseline: Target,
    candidate: Target,
    selection: Selection,
    timing: Timing,
    rules: Rules,
    cache: Cache,
    only: Collection[str] = (),
    needs_a_step: bool = False,
) -> ComparisonReport:
    """Time the selected cases in both targets, and return a report with each case's verdict.

    If `only` is given, just the cases with those ids or names are timed. With `needs_a_step`, the
    suite must contain a complete traced step.
    """
    for target in (target for target in (candidate, baseline) if not target.expected):
        target.interpreter()  # Report a bad target before spending time on installing the other.
    files, baseline = suite_files(selection), from_merge_base(baseline, candidate)
    with ExitStack() as stack:
        stack.enter_context(reserve(timing, (candidate, baseline), selection.may_use_cuda))
        own, other = (
            stack.enter_context(
                open_target(resolve(target, cache.downloads), cache, timing, False, files)
            )
            for target in (candidate, baseline)
        )
        _log.info("Planning")
        stack.enter_context(open_wave([own.ready, other.ready], timing)).launch(files)
        with ThreadPoolExecutor() as threads:
            old, new = threads.map(lambda side: side.build, (other, own))
        pairing = pair(other, own, selection)
        devices = dict.fromkeys(case.device for case in pairing.cases)
        earlier_models, models = (side.device_models(devices) for side in (other, own))
        cases, change = among(pairing.cases, only), Change.between(other, own, pairing.cases)
        attempts = Attempts(change, pairing, selection, rules, len(cases)) if change else None
        trials = [attempts.first(c) if attempts else Trial(c, rules, len(cases)) for c in cases]
        removed = attempts.removed() if attempts and not only else []
        for trial in (trial for trial in trials if trial.case.device not in models):
            is_lost = trial.case.device in earlier_models
            verdict = Verdict.CANDIDATE_FAILED if is_lost else Verdict.SKIPPED
            trial.close(verdict, Reason.NO_DEVICE, f"no {trial.case.device} device")
        cut = set(pairing.partly_chosen)  # A step has a verdict only if all its cases are timed.
        if only:
            cut |= {case.file for case in pairing.cases}
        steps = steps_of((trial for trial in trials if trial.case.file not in cut), rules)
        if needs_a_step and not steps:
            raise UsageError(
                "--fail-on step needs a suite that opbench trace has written, with all its cases "
                "selected"
            )
        rows, interrupted = _time(trials, attempts, steps, [own, other], timing, rules)
    rows = [*map(with_output_gap_marked, rows)]
    for case in removed:
        threshold = rules.threshold_for(case)
        rows.append(
            Comparison(**case.labels(), verdict=Verdict.REMOVED, threshold_percent=threshold)
        )
    return ComparisonReport(
        old,
        new,
        testbed=str(describe_machine(", ".join(filter(None, models.values())))["testbed"]),
        rows=rows,
        broken_files=pairing.broken_files,
        own_files=attempts.own_files if attempts else {},
        edited_files=sorted(attempts.edited_files) if attempts else [],
        stopped_early=pairing.stopped_early if not change or change.code_files else {},
        interrupted=interrupted,
        steps=[found for step in steps if (found := step.result(rows))],
    )


def _time(
    trials: list[Trial],
    attempts: Attempts | None,
    steps: list[StepTrial],
    sides: list[OpenTarget],
    timing: Timing,
    rules: Rules,
) -> tuple[list[Comparison], bool]:
    """Run the trials. Return a row for each, and whether the user interrupted them with Ctrl-C."""

    def settle_on(timed: list[OpenTarget], due: list[Trial]) -> None:
        for side in sides:
            side.wave.close()
        settle(due, [side.ready for side in timed], timing, rules, steps=steps)

    seconds: dict[Trial, Trial] = {}
    try:
        settle_on(sides, trials)
        if attempts:
            seconds = {first: own for first in trials if (own := attempts.second(first))}
        new = [trial for trial in seconds.values() if isinstance(trial, NewCaseTrial)]
        settle_on(sides, [trial for trial in seconds.values() if trial not in new])
        settle_on(sides[:1], [*new])
        interrupted = False
    except KeyboardInterrupt:
        interrupted = True
        for trial in (trial for trial in (*trials, *seconds.values()) if trial.undecided):
            trial.close(Verdict.INCONCLUSIVE, Reason.INTERRUPTED, "interrupted")
    if attempts:
        return [attempts.row(first, seconds.get(first)) for first in trials], interrupted
    return [trial.result for trial in trials], interrupted
