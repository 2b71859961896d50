"""Decides what each side runs for a case, and which of its trials counts.

Both sides first run the working tree's benchmark. The baseline runs its own commit's instead if it
fails on today's, or if the change edits code under test that lies among the benchmarks.
"""

from dataclasses import replace
from pathlib import Path

from opbench_tasks.base.cases import Case, Selection
from opbench_tasks.base.verdicts import OutputCheck, Reason, Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.trial import Trial
from opbench_tasks.gate.change import Change
from opbench_tasks.gate.doubts import Doubts
from opbench_tasks.gate.edits import Edited, Edits
from opbench_tasks.gate.outcomes import Outcome, outcome_of
from opbench_tasks.gate.own_cases import OwnCases
from opbench_tasks.gate.pairing import Pairing
from opbench_tasks.measure.job import BASELINE, Job
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.spread import median_us

_BASELINE_FAILS = Reason.BASELINE_FAILS, Reason.BOTH_FAIL


class TracedTrial(Trial):
    """It also learns what code each side has run, and whether both had inputs of one shape."""

    other_inputs: str | None = None  # How they differ.

    def next_job(self) -> Job:
        return replace(super().next_job(), trace_code=not self.loaded)

    def add(
        self, wave_id: str, candidate: Measurement, baseline: Measurement | None = None
    ) -> None:
        super().add(wave_id, candidate, baseline)
        if baseline and candidate.loaded and baseline.loaded:
            self.loaded = candidate.loaded, baseline.loaded
            if candidate.inputs != baseline.inputs:
                self.other_inputs = (
                    f"the baseline's benchmark makes {baseline.inputs}, not {candidate.inputs}"
                )
            if self.other_inputs and self.baseline_case:
                self.close(Verdict.UNCHECKED, Reason.OTHER_INPUTS, self.other_inputs)


class NewCaseTrial(Trial):
    """A case that only the candidate has. It is run all the same, since it may fail."""

    def add(
        self, wave_id: str, candidate: Measurement, baseline: Measurement | None = None
    ) -> None:
        super().add(wave_id, candidate)
        if candidate.samples_us and not self._failures["candidate"]:
            self.result = replace(self.result, candidate_us=median_us(candidate.samples_us))
            self.close(Verdict.NEW)


class Attempts:
    """For a comparison in which at least one side is built from the repository."""

    def __init__(
        self, change: Change, pairing: Pairing, selection: Selection, rules: Rules, cases: int
    ) -> None:
        self._change, self._pairing, self._rules, self._cases = change, pairing, rules, cases
        trees = change.candidate, change.baseline
        self._new, self._old = (OwnCases(change, t, selection) if t else None for t in trees)
        self._doubts = [Doubts(change, tree) if tree else None for tree in trees]
        self._edits = Edits(change)
        self.own_files: dict[str, str] = {}  # By file: why the baseline has run its own.
        self.edited_files: set[str] = set()  # Those whose edits were taken as the benchmarks'.

    def removed(self) -> list[Case]:
        broken = [file.file for file in self._pairing.broken_files]
        return self._old.beyond(self._pairing.cases, broken) if self._old else []

    def first(self, case: Case) -> Trial:
        """A case that the baseline is known to fail goes on to its second trial at once."""
        trial = TracedTrial(case, self._rules, self._cases)
        why = self._pairing.lacking.get(case.case_id)
        if why and self._old and (self._old.version_of(case) or self._old.never_had(case)):
            trial.close(Verdict.BASELINE_FAILED, Reason.BASELINE_FAILS, why)
        elif case.case_id in self._pairing.dropped and self._change.edits_what_benchmarks_read:
            trial.close(Verdict.REMOVED)
        return trial

    def second(self, first: Trial) -> Trial | None:
        case, old = first.case, self._old
        if not old or not (_fails_on_the_baseline(first.result) or self._under_test(first)):
            return None
        if not (own := old.version_of(case)):
            is_new = old.never_had(case) and _fails_on_the_baseline(first.result)
            return NewCaseTrial(case, self._rules, self._cases) if is_new else None
        if self._new and self._change.candidate and self._change.candidate.opened.resolved.cloned:
            case = self._new.version_of(case) or case  # The working tree is neither side's.
        trial = TracedTrial(case, self._rules, self._cases)
        trial.baseline_case = own
        return trial

    def row(self, first: Trial, second: Trial | None) -> Comparison:
        """Return the result that counts, marked as unchecked if other code than a commit's ran."""
        edited, trial = self._edited(first), second or first
        is_alike = second and _compares_like_with_like(second.result, self._runs_a_library(first))
        if edited.anywhere and not is_alike:
            trial = first
            if edited.in_the_call and not self._runs_a_library(first):
                return self._not_comparable(first, edited.in_the_call)
            self.edited_files.update(edited.anywhere)
        elif trial.baseline_case:
            self._note_own_file(first, edited.anywhere)
            if still := self._edited(trial).in_the_call:  # Its own file leads to the working tree.
                return self._not_comparable(trial, still)
        return self._unless_in_doubt(trial)

    def _unless_in_doubt(self, trial: Trial) -> Comparison:
        row, change = trial.result, self._change
        other_inputs = trial.other_inputs if isinstance(trial, TracedTrial) else None
        if other_inputs and row.is_compared and change.edits_what_benchmarks_read:
            if change.edits_the_library:
                return _unchecked(row, Reason.OTHER_INPUTS, other_inputs)
            return _as_new(trial)
        if outcome_of(row) == Outcome.CHECKED:
            for doubts, loaded in zip(self._doubts, trial.loaded, strict=True):
                if doubt := doubts and doubts.about(loaded):
                    return _unchecked(row, *doubt)
        return row

    def _edited(self, trial: Trial) -> Edited:
        """Find the edits that may hide a part of the change from a trial that found nothing."""
        is_clear = trial.loaded and outcome_of(trial.result) == Outcome.CHECKED
        return self._edits.reached_by(trial.loaded[BASELINE]) if is_clear else Edited([], [])

    def _under_test(self, trial: Trial) -> list[str]:
        """Beside a library that is under test, what only makes the inputs is the benchmark's."""
        edited = self._edited(trial)
        return edited.in_the_call if self._runs_a_library(trial) else edited.anywhere

    def _runs_a_library(self, trial: Trial) -> bool:
        """Say whether the case has loaded code of the repository from outside the benchmarks."""
        tree = self._change.baseline
        roots = trial.loaded[BASELINE].roots if trial.loaded else ()
        return any(tree and Path(root).is_relative_to(tree.environment) for root in roots)

    def _not_comparable(self, trial: Trial, edited: list[str]) -> Comparison:
        if self._old and self._old.never_had(trial.case):
            return _as_new(trial)
        why = f"the change edits {', '.join(edited)}, and the baseline's cannot be timed alike"
        return _unchecked(trial.result, Reason.OTHER_INPUTS, why)

    def _note_own_file(self, first: Trial, edited: list[str]) -> None:
        why = f"today's fails there: {first.result.reason}"
        why = f"the change edits {', '.join(edited)}" if edited else why
        self.own_files.setdefault(str(self._change.within(first.case.file)), why)


def _fails_on_the_baseline(row: Comparison) -> bool:
    return outcome_of(row) == Outcome.UNCHECKED and row.reason_code in _BASELINE_FAILS


def _compares_like_with_like(row: Comparison, runs_a_library: bool) -> bool:
    """Code that asks a library for another result is a benchmark, and has been edited as one."""
    is_timed = outcome_of(row) in (Outcome.CHECKED, Outcome.FINDING)
    asks_for_another = runs_a_library and row.output_change
    return is_timed and row.output_check != OutputCheck.OTHER_INPUTS and not asks_for_another


def _as_new(trial: Trial) -> Comparison:
    row = trial.result
    new = Comparison(**row.labels(), verdict=Verdict.NEW, threshold_percent=row.threshold_percent)
    return replace(new, candidate_us=row.candidate_us)


def _unchecked(row: Comparison, code: Reason, why: str) -> Comparison:
    return replace(row, verdict=Verdict.UNCHECKED, reason_code=code, reason=why)
