"""Decides which benchmark file each build runs for a case, and which of the trials counts.

Both builds first run the working tree's benchmark. The baseline then runs its own commit's version
instead, if it fails on the working tree's, or if the change edits code under test inside the
benchmark files.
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
    """A trial that also records the code that each build ran, and whether their inputs matched."""

    other_inputs: str | None = None  # A description of how the inputs differ, if they do.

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
                    f"the baseline's benchmark makes the inputs {baseline.inputs}, not "
                    f"{candidate.inputs}"
                )
            if self.other_inputs and self.baseline_case:
                self.close(Verdict.UNCHECKED, Reason.OTHER_INPUTS, self.other_inputs)


class NewCaseTrial(Trial):
    """A trial of a case that only the candidate has, which is run to see whether it fails."""

    def add(
        self, wave_id: str, candidate: Measurement, baseline: Measurement | None = None
    ) -> None:
        super().add(wave_id, candidate)
        if candidate.samples_us and not self._failures["candidate"]:
            self.result = replace(self.result, candidate_us=median_us(candidate.samples_us))
            self.close(Verdict.NEW)


class Attempts:
    """Creates the first and any second trial for each case, and chooses the row to report.

    It is used when at least one of the two builds comes from the git repository.
    """

    def __init__(
        self, change: Change, pairing: Pairing, selection: Selection, rules: Rules, cases: int
    ) -> None:
        self._change, self._pairing, self._rules, self._cases = change, pairing, rules, cases
        trees = change.candidate, change.baseline
        self._new, self._old = (OwnCases(change, t, selection) if t else None for t in trees)
        self._doubts = [Doubts(change, tree) if tree else None for tree in trees]
        self._edits = Edits(change)
        # By file: why the baseline ran its own commit's version.
        self.own_files: dict[str, str] = {}
        # Files whose edits were treated as edits to the benchmark.
        self.edited_files: set[str] = set()

    def removed(self) -> list[Case]:
        broken = [file.file for file in self._pairing.broken_files]
        return self._old.beyond(self._pairing.cases, broken) if self._old else []

    def first(self, case: Case) -> Trial:
        """Return the case's first trial, in which both builds run the working tree's benchmark.

        If the baseline is already known to fail, or the case was removed, the trial is returned
        closed.
        """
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
            # The candidate is a commit, so it runs its own version too.
            case = self._new.version_of(case) or case
        trial = TracedTrial(case, self._rules, self._cases)
        trial.baseline_case = own
        return trial

    def row(self, first: Trial, second: Trial | None) -> Comparison:
        """Return the comparison to report for a case, given its first and any second trial.

        The row is marked as unchecked if the code that ran was not that of the two commits.
        """
        edited, trial = self._edited(first), second or first
        is_alike = second and _compares_like_with_like(second.result, self._runs_a_library(first))
        if edited.anywhere and not is_alike:
            trial = first
            if edited.in_the_call and not self._runs_a_library(first):
                return self._not_comparable(first, edited.in_the_call)
            self.edited_files.update(edited.anywhere)
        elif trial.baseline_case:
            self._note_own_file(first, edited.anywhere)
            # The baseline's own file still imports edited code from the working tree.
            if still := self._edited(trial).in_the_call:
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
        """Return the edited files that both builds took from the working tree in this trial.

        Such edits could hide a regression. They are looked for only if the trial found no problem.
        """
        is_clear = trial.loaded and outcome_of(trial.result) == Outcome.CHECKED
        return self._edits.reached_by(trial.loaded[BASELINE]) if is_clear else Edited([], [])

    def _under_test(self, trial: Trial) -> list[str]:
        """Return the edited files that count as code under test for this trial.

        If the case runs a library from the repository, only code that the timed call reaches
        counts; code that merely makes the inputs is part of the benchmark.
        """
        edited = self._edited(trial)
        return edited.in_the_call if self._runs_a_library(trial) else edited.anywhere

    def _runs_a_library(self, trial: Trial) -> bool:
        """Return whether the case loaded repository code from outside the benchmark files."""
        tree = self._change.baseline
        roots = trial.loaded[BASELINE].roots if trial.loaded else ()
        return any(tree and Path(root).is_relative_to(tree.environment) for root in roots)

    def _not_comparable(self, trial: Trial, edited: list[str]) -> Comparison:
        if self._old and self._old.never_had(trial.case):
            return _as_new(trial)
        why = (
            f"the change edits {', '.join(edited)}, and the baseline's version cannot be timed in "
            "the same way"
        )
        return _unchecked(trial.result, Reason.OTHER_INPUTS, why)

    def _note_own_file(self, first: Trial, edited: list[str]) -> None:
        why = f"the working tree's version fails on the baseline: {first.result.reason}"
        why = f"the change edits {', '.join(edited)}" if edited else why
        self.own_files.setdefault(str(self._change.within(first.case.file)), why)


def _fails_on_the_baseline(row: Comparison) -> bool:
    return outcome_of(row) == Outcome.UNCHECKED and row.reason_code in _BASELINE_FAILS


def _compares_like_with_like(row: Comparison, runs_a_library: bool) -> bool:
    """Return whether a trial of each commit's own benchmark compared the same work.

    It did not if the inputs differ. Nor did it if the benchmarks call a library and get different
    outputs, since the edit then changed what the benchmark asks for.
    """
    is_timed = outcome_of(row) in (Outcome.CHECKED, Outcome.FINDING)
    asks_for_another = runs_a_library and row.output_change
    return is_timed and row.output_check != OutputCheck.OTHER_INPUTS and not asks_for_another


def _as_new(trial: Trial) -> Comparison:
    row = trial.result
    new = Comparison(**row.labels(), verdict=Verdict.NEW, threshold_percent=row.threshold_percent)
    return replace(new, candidate_us=row.candidate_us, timer=row.timer)


def _unchecked(row: Comparison, code: Reason, why: str) -> Comparison:
    return replace(row, verdict=Verdict.UNCHECKED, reason_code=code, reason=why)
