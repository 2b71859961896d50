"""What can become of a case. The values are stored and printed, so none may change."""

from enum import IntEnum, StrEnum

from opbench_probe.base import protocol
from opbench_probe.messages import checking


class Status(StrEnum):
    """How timing a case in one build ended."""

    OK = "ok"
    SKIPPED = "skipped"
    ERROR = "error"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    UNCAPTURABLE = protocol.UNCAPTURABLE  # Never stored: the case is timed again without a graph.
    PASSED = protocol.PASSED  # Never stored: these probes cannot build the case again.


class Verdict(StrEnum):
    """How a case compares with a baseline, or with its own history."""

    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"
    # Only of two builds side by side.
    CANDIDATE_FAILED = "candidate failed"
    BASELINE_FAILED = "baseline failed"
    BOTH_FAILED = "both failed"
    NO_BASELINE = "no baseline"
    NEW = "new"  # Also in the report of a run.
    REMOVED = "removed"
    UNCHECKED = "unchecked"  # It was timed, but its time says nothing of the change.
    # Only of variants.
    REFERENCE = "reference"
    WRONG = "wrong"
    FAILED = "failed"
    # Only in the report of a run.
    NEWLY_FAILING = "newly failing"
    STILL_FAILING = "still failing"
    FIXED = "fixed"
    MISSING = "missing"


class OutputCheck(StrEnum):
    """What has come of checking a case's outputs against a baseline or a reference."""

    SAME = checking.SAME
    DIFFERS = checking.DIFFERS
    FORM_ONLY = checking.FORM_ONLY
    OTHER_INPUTS = checking.OTHER_INPUTS
    UNCHECKED = checking.UNCHECKED


class Reason(StrEnum):
    """Why a case has its verdict. Code goes by these, and the sentence beside one is for people."""

    # It was timed, and is undecided.
    ONE_PROCESS = "one_process"
    NOT_CONFIRMED = "not_confirmed"
    NEAR_THRESHOLD = "near_threshold"
    TOO_NOISY = "too_noisy"
    SHARED_CORES = "shared_cores"
    GPU_DISTURBED = "gpu_disturbed"
    BUDGET_SPENT = "budget_spent"
    INTERRUPTED = "interrupted"
    # Its launch has the verdict and the ratio of many cases' launches together.
    SHARED_LAUNCH_SHIFT = "shared_launch_shift"
    # It failed.
    CANDIDATE_FAILS = "candidate_fails"  # In every wave, or often enough to be confirmed.
    CANDIDATE_FAILS_SOMETIMES = "candidate_fails_sometimes"
    BASELINE_FAILS = "baseline_fails"
    BOTH_FAIL = "both_fail"
    # It was not timed.
    NO_DEVICE = "no_device"
    UNSUPPORTED = "unsupported"
    UNSUPPORTED_IN_BASELINE = "unsupported_in_baseline"
    TOO_LARGE = "too_large"
    GPU_EXCLUSIVE = "gpu_exclusive"
    BUILD_REPLACED = "build_replaced"
    BUILD_UNAVAILABLE = "build_unavailable"
    # It was timed, but not on the code of the two commits.
    INSTALLED_COPY = "installed_copy"
    IGNORED_FILE = "ignored_file"
    EMPTY_SUBMODULE = "empty_submodule"
    MOVED_REQUIREMENT = "moved_requirement"
    OTHER_INPUTS = "other_inputs"
    # It was timed, but the candidate's outputs cannot be checked as the baseline's can.
    OUTPUT_UNCHECKED = "output_unchecked"
    # Its ratio comes from the history, and not from timing the two sides together.
    FROM_LEVELS = "from_levels"
    ONLY_TIMES = "only_times"


class Urgency(IntEnum):
    """What a report asks of its reader, the most first. Good news alone is all clear."""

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
