"""Times a long stretch of calls to find what short blocks miss: rare pauses, and drift.

A stretch is timed in pieces, each of one or a few calls. docs/method.md describes what this can
detect.
"""

import math
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from opbench_tasks.base.wording import microseconds

# Takes the numbers of pieces to skip and to time, and returns each timed piece's nanoseconds.
Ask = Callable[[int, int], list[float]]

PIECES_IN_A_BLOCK = 8
_PIECES, _FEWEST_PIECES = 72, 12
_USUAL_NS, _LONGEST_NS = 0.25e9, 2e9
_BRIEF = 0.04  # The share of those two durations that is used when a caller is waiting.
_UNEVEN = 1.2  # A case is uneven if its mean exceeds its median by this factor in three stretches.
_STRETCHES_FOR_A_MEAN = 3
# The ratios that count as drift. A machine's speed may vary as much, but not in the same direction
# through every stretch.
_FIRST_STEP, _LATER_STEP, _WHOLE_DRIFT, _STRETCHES_OF_DRIFT = 1.1, 1.03, 1.25, 4
# An operator may slow down by the control workload's slowdown raised to this power. On a shared
# machine that slowed the control 1.8 times, small operators slowed up to 2.4 times.
MACHINE_EXPONENT = 1.5


@dataclass(frozen=True)
class Screening:
    is_uneven: bool = False
    drift: str | None = None  # A description of the drift, if there is any.


def pieces_for(piece_ns: float, is_brief: bool = False) -> int:
    """Return how many pieces of `piece_ns` make a stretch, or 0 if the calls are too slow."""
    share = _BRIEF if is_brief else 1
    pieces = max(_FEWEST_PIECES, min(_PIECES, int(share * _USUAL_NS / piece_ns)))
    return pieces if pieces * piece_ns <= share * _LONGEST_NS else 0


def screen(ask: Ask, pieces: int, calls: int, control: Callable[[], float]) -> Screening:
    """Test a case for drift and for occasional pauses.

    One stretch of `pieces` is timed, and more follow only while they suggest either problem. Each
    piece has `calls` calls. `control` times a fixed workload, which shows how much the machine's
    own speed has changed in the meantime.
    """
    control_before, stretches = control(), [ask(0, pieces)]
    while _drifts(stretches) and len(stretches) < _STRETCHES_OF_DRIFT:
        # Each stretch is longer, because steady growth is a shrinking share of the time.
        stretches.append(ask(0, pieces * len(stretches)))
    first_ns, last_ns = _ends(stretches[0])[0], _ends(stretches[-1])[1]
    machine = abs(math.log(control() / control_before)) * MACHINE_EXPONENT
    if _drifts(stretches) and abs(math.log(last_ns / first_ns)) > math.log(_WHOLE_DRIFT) + machine:
        times = [microseconds(time_ns / calls / 1e3) for time_ns in (first_ns, last_ns)]
        return Screening(drift=f"from {times[0]} to {times[1]}")
    return Screening(
        _is_uneven(stretches[0]) and all(_is_uneven(ask(0, _PIECES)) for _ in range(2))
    )


def mean_ns(ask: Ask, pieces: int) -> float:
    """Return the mean time of a piece over a long stretch.

    The stretch starts at a random offset, so that the probes do not all miss the same periodic
    pause.
    """
    return statistics.fmean(ask(random.randrange(pieces), _STRETCHES_FOR_A_MEAN * pieces))


def _is_uneven(times_ns: list[float]) -> bool:
    return statistics.fmean(times_ns) > _UNEVEN * statistics.median(times_ns)


def _ends(times_ns: list[float]) -> tuple[float, float]:
    """Return the typical times of a stretch's first and last quarters.

    Each is a lower quartile, because noise only ever adds time.
    """
    size = len(times_ns) // 4
    first, last = (sorted(part)[size // 4] for part in (times_ns[:size], times_ns[-size:]))
    return first, last


def _drifts(stretches: list[list[float]]) -> bool:
    ends = [*map(_ends, stretches)]
    steps = [last / first for first, last in ends]
    # Each stretch must also continue the previous one's trend, at its start and at its end.
    steps += [
        later / earlier for levels in zip(*ends, strict=True) for earlier, later in pairwise(levels)
    ]
    steps = steps if steps[0] > 1 else [1 / step for step in steps]
    return steps[0] > _FIRST_STEP and all(step > _LATER_STEP for step in steps)
