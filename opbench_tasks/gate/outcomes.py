"""Classifies how each compared case ended, and says what to do about an unchecked one."""

from dataclasses import replace
from enum import StrEnum

from opbench_tasks.base.verdicts import Reason, Verdict
from opbench_tasks.compare.comparison import Comparison

_REMEDIES = {
    Reason.BASELINE_FAILS: "fix the baseline first, or leave the case's file out with --exclude",
    Reason.BOTH_FAIL: "fix the benchmark, or leave its file out with --exclude",
    Reason.INSTALLED_COPY: "run opbench in that project's folder, or install it as editable",
    Reason.IGNORED_FILE: "have the package's build write that file, or commit it",
    Reason.EMPTY_SUBMODULE: "run git submodule update --init --recursive",
    Reason.MOVED_REQUIREMENT: "compare two targets that install their own requirements",
    Reason.OTHER_INPUTS: "change the benchmark's inputs in a commit of its own",
    Reason.OUTPUT_UNCHECKED: "return tensors as the baseline does, or give the check more time or "
    "memory with timing.timeout_s and timing.memory_limit_mb",
    Reason.BUDGET_SPENT: "raise compare.budget_s",
    Reason.GPU_EXCLUSIVE: "let the GPU admit several processes",
}
_RIGHTLY_SKIPPED = Reason.NO_DEVICE, Reason.UNSUPPORTED, Reason.TOO_LARGE
# A case with one of these reasons may still have a ratio from its first waves.
_NOT_TIMED = (*_RIGHTLY_SKIPPED, Reason.GPU_EXCLUSIVE)


class Outcome(StrEnum):
    CHECKED = "checked"
    FINDING = "finding"
    NEW = "new"
    REMOVED = "removed"
    SKIPPED = "skipped"
    UNCHECKED = "unchecked"


def outcome_of(row: Comparison) -> Outcome:
    """Classify how a case ended.

    It is CHECKED only if it has a trustworthy ratio and shows no regression; a slowdown, failure,
    or change in output or memory is a FINDING.
    """
    if row.verdict == Verdict.UNCHECKED:
        return Outcome.UNCHECKED
    is_harmed = row.verdict in (Verdict.SLOWER, Verdict.CANDIDATE_FAILED) or row.is_suspect
    if is_harmed or row.output_change or row.memory_change:
        return Outcome.FINDING
    if row.verdict == Verdict.NEW or row.reason_code == Reason.UNSUPPORTED_IN_BASELINE:
        return Outcome.NEW
    if row.verdict == Verdict.REMOVED:
        return Outcome.REMOVED
    if row.verdict == Verdict.SKIPPED and row.reason_code in _RIGHTLY_SKIPPED:
        return Outcome.SKIPPED
    is_timed = row.is_compared and row.reason_code not in _NOT_TIMED
    return Outcome.CHECKED if is_timed else Outcome.UNCHECKED


def with_output_gap_marked(row: Comparison) -> Comparison:
    """Mark a case as unchecked if only the baseline's outputs can be checked."""
    gap = row.output_gap
    if not (gap and gap.is_own_fault and outcome_of(row) == Outcome.CHECKED):
        return row
    why = f"the candidate's outputs cannot be checked: {gap.words}"
    return replace(row, verdict=Verdict.UNCHECKED, reason_code=Reason.OUTPUT_UNCHECKED, reason=why)


def remedy_for(row: Comparison) -> str | None:
    if outcome_of(row) != Outcome.UNCHECKED:
        return None
    return _REMEDIES.get(row.reason_code or Reason.TOO_NOISY, "compare again on a quieter machine")
