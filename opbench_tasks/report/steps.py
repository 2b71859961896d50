"""Finds steps in a series against its own noise. Pure, and never more than a suspicion."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from opbench_tasks.report.judgement import Judgement, unconfirmed

Values = NDArray[np.float64]

FEWEST_RESULTS = 8  # A shorter series does not know its own noise.
_WINDOW = 120  # Results. The search takes quadratic time, and older steps are no news.
_RECENT = 10  # For so many results a step is still reported.
_PENALTY = 6  # With less, heavy tails pass for steps. A step then needs about seven results.
_UNUSUAL_MACHINE = 0.2  # A night whose control is so far off tells nothing of the series' range.
_SD_PER_MAD = 1.4826


@dataclass(frozen=True)
class Step:
    judgement: Judgement
    before_us: float
    last_before: int  # The index of the last result at the earlier level.


def find_steps(logs: Values, threshold: float) -> list[int]:
    """The first index of each new level: kernel change-point detection, less the small steps."""
    if np.ptp(logs) <= math.log1p(threshold):
        return []
    import ruptures  # Importing it takes a second, which a short history saves.

    steps = [int(i) for i in ruptures.KernelCPD("rbf", min_size=3).fit(logs).predict(pen=_PENALTY)]
    edges = [0, *steps]
    while len(edges) > 2:
        sizes = np.abs(np.diff([np.median(logs[a:b]) for a, b in pairwise(edges)]))
        if sizes.min() > math.log1p(threshold):
            break
        del edges[int(sizes.argmin()) + 1]
    return edges[1:-1]


def judge_series(times_us: Values, controls_us: Values, threshold: float) -> Step:
    """The verdict on the last result, or on a step shortly before it."""
    logs, controls = np.log(times_us[-_WINDOW:]), np.log(controls_us[-_WINDOW:])
    edges, size = [0, *find_steps(logs, threshold)], len(logs)

    def between(before: slice, after: slice, margin: float, last: int) -> Step:
        level = float(np.median(logs[before]))
        ratio = math.exp(np.median(logs[after]) - level)
        # Imported results have no control, and then nothing excuses the build.
        machine = math.exp(np.nan_to_num(np.median(controls[after]) - np.median(controls[before])))
        judgement = unconfirmed(ratio, math.exp(margin), machine, threshold)
        return Step(judgement, math.exp(level), len(times_us) - size + last)

    if len(edges) > 1 and size - edges[-1] <= _RECENT:
        before, after = slice(edges[-2], edges[-1]), slice(edges[-1], size)
        shares = [_spread(logs[part]) ** 2 / len(logs[part]) for part in (before, after)]
        margin = 2.5 * math.sqrt(sum(shares))  # Two standard errors, of medians.
        return between(before, after, margin, edges[-1] - 1)
    # The search cannot see a step of a few results. The last must leave the range of its level.
    before = slice(edges[-1], max(size - _RECENT, edges[-1] + FEWEST_RESULTS - 1))
    level = logs[before]
    distances = np.abs(logs - np.median(level))
    unusual = np.abs(controls[before] - np.median(controls[before])) > _UNUSUAL_MACHINE
    margin = max(float(distances[before][~unusual].max(initial=0)), 4 * _spread(level))
    last_within = int(np.flatnonzero(distances[:-1] <= margin).max(initial=0))
    return between(before, slice(size - 1, size), margin, last_within)


def _spread(logs: Values) -> float:
    return _SD_PER_MAD * float(np.median(np.abs(logs - np.median(logs))))
