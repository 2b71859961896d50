"""What can become of a case. The values are stored and printed, so none may change."""

from enum import IntEnum, StrEnum

from opbench_probe import protocol


class Status(StrEnum):
    """How timing a case in one build ended."""

    OK = "ok"
    SKIPPED = "skipped"
    ERROR = "error"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    UNCAPTURABLE = protocol.UNCAPTURABLE  # Never stored: the case is timed again without a graph.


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
    # Only of variants.
    REFERENCE = "reference"
    WRONG = "wrong"
    FAILED = "failed"
    # Only in the report of a run.
    NEWLY_FAILING = "newly failing"
    STILL_FAILING = "still failing"
    FIXED = "fixed"
    MISSING = "missing"


class Urgency(IntEnum):
    """What a report asks of its reader, the most first. Good news alone is all clear."""

    ACT, WAIT, LOOK, KNOWN, CLEAR = range(5)


CHANGED = (Verdict.SLOWER, Verdict.FASTER)
DECIDED = (*CHANGED, Verdict.SAME)
COMPARED = (*DECIDED, Verdict.INCONCLUSIVE)
