"""The possible outcomes of a case. Their values are stored and printed, and must not change."""

from enum import IntEnum, StrEnum

from opbench_probe.base import protocol
from opbench_probe.messages import checking


class Status(StrEnum):
    """The outcome of timing one case in one build."""

    OK = "ok"
    SKIPPED = "skipped"
    ERROR = "error"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    # A CUDA graph could not be captured. This is never stored: the case is retried without a graph.
    UNCAPTURABLE = protocol.UNCAPTURABLE
    # The probe is already past this case and cannot build it again. This is never stored: the case
    # is retried in fresh probes.
    PASSED = protocol.PASSED


class Verdict(StrEnum):
    """How a case compares with a baseline, or with its own history."""

    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"
    # These apply only when two builds are timed side by side.
    CANDIDATE_FAILED = "candidate failed"
    BASELINE_FAILED = "baseline failed"
    BOTH_FAILED = "both failed"
    NO_BASELINE = "no baseline"
    NEW = "new"  # A run's report uses this verdict too.
    REMOVED = "removed"
    UNCHECKED = "unchecked"  # The case was timed, but its time says nothing about the change.
    # These apply only to variants.
    REFERENCE = "reference"
    WRONG = "wrong"
    FAILED = "failed"
    # These appear only in a run's report.
    NEWLY_FAILING = "newly failing"
    STILL_FAILING = "still failing"
    FIXED = "fixed"
    MISSING = "missing"


class OutputCheck(StrEnum):
    """The result of checking a case's outputs against a baseline build or a reference variant."""

    SAME = checking.SAME
    DIFFERS = checking.DIFFERS
    FORM_ONLY = checking.FORM_ONLY
    OTHER_INPUTS = checking.OTHER_INPUTS
    UNCHECKED = checking.UNCHECKED


class Reason(StrEnum):
    """A code for why a case has its verdict.

    Logic tests these codes, and never the explanatory sentence that is stored with them.
    """

    # The case was timed, but the result is undecided.
    ONE_PROCESS = "one_process"
    NOT_CONFIRMED = "not_confirmed"
    NEAR_THRESHOLD = "near_threshold"
    TOO_NOISY = "too_noisy"
    SHARED_CORES = "shared_cores"
    GPU_DISTURBED = "gpu_disturbed"
    BUDGET_SPENT = "budget_spent"
    INTERRUPTED = "interrupted"
    # The verdict and ratio of the case's launch time were estimated jointly over many cases.
    SHARED_LAUNCH_SHIFT = "shared_launch_shift"
    # The case failed.
    CANDIDATE_FAILS = "candidate_fails"  # In every wave, or often enough to be confirmed.
    CANDIDATE_FAILS_SOMETIMES = "candidate_fails_sometimes"
    BASELINE_FAILS = "baseline_fails"
    BOTH_FAIL = "both_fail"
    # The case was not timed.
    NO_DEVICE = "no_device"
    UNSUPPORTED = "unsupported"
    UNSUPPORTED_IN_BASELINE = "unsupported_in_baseline"
    TOO_LARGE = "too_large"
    GPU_EXCLUSIVE = "gpu_exclusive"
    BUILD_REPLACED = "build_replaced"
    BUILD_UNAVAILABLE = "build_unavailable"
    # The case was timed, but the code that ran was not that of the two commits.
    INSTALLED_COPY = "installed_copy"
    IGNORED_FILE = "ignored_file"
    EMPTY_SUBMODULE = "empty_submodule"
    MOVED_REQUIREMENT = "moved_requirement"
    OTHER_INPUTS = "other_inputs"
    # The case was timed, but only the baseline's outputs could be checked.
    OUTPUT_UNCHECKED = "output_unchecked"
    # The ratio comes from stored results, and not from timing the two builds side by side.
    FROM_LEVELS = "from_levels"
    ONLY_TIMES = "only_times"


class Urgency(IntEnum):
    """How urgently a report needs attention, most urgent first. Only good news counts as CLEAR."""

    ACT, WAIT, LOOK, KNOWN, CLEAR = range(5)


CHANGED = (Verdict.SLOWER, Verdict.FASTER)
DECIDED = (*CHANGED, Verdict.SAME)
COMPARED = (*DECIDED, Verdict.INCONCLUSIVE)
FAILURES = (
    Reason.CANDIDATE_FAILS,
    Reason.CANDIDATE_FAILS_SOMETIMES,
    Reason.BASELINE_FAILS,
    Reason.BOTH_FAIL,
)
