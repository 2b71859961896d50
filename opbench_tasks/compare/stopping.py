"""The rules by which a trial stops. It goes on for as long as its rule says `inconclusive`."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from scipy.special import ndtri

from opbench_tasks.base.verdicts import Reason, Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.estimate import Estimate, Processes
from opbench_tasks.compare.rules import WAVES_TO_CONFIRM
from opbench_tasks.measure.spread import FAR_APART

# Chance puts four values a side wholly apart once in 70 times, and six once in 924. The gap is what
# makes that safe: few cases ever differ so much from one process to the next.
BEYOND_DOUBT, FEWEST_BEYOND_DOUBT = 3, 4
_FEWEST_FAR_APART, WAVES_IF_FAR_APART = 6, 2
_CLEAR = 0.999  # The level of an interval that leaves a variant's rank in no doubt.
_FEWEST_TO_GIVE_UP = 5
_BIASES_TO_CONFIRM = 4  # A little under what `confirm` asks of a small comparison.
_LUCK = 2  # By this factor, the later waves might scatter less than the earlier ones have.

# It is given the estimate after a wave, the comparison so far, and the level for a false alarm.
StoppingRule = Callable[[Estimate, Comparison, float], tuple[Verdict, Reason | None]]


def confirm(found: Estimate, so_far: Comparison, alpha: float) -> tuple[Verdict, Reason | None]:
    """Hold a case to the standard of an alert. docs/method.md derives it."""
    bound = 1 + so_far.threshold_percent / 100
    low, high = found.interval(0.9)
    if 1 / bound < low and high < bound:
        return Verdict.SAME, None
    sides = so_far.candidate_processes_us, so_far.baseline_processes_us
    if _lies_far_above(sides[0], sides[1], bound):
        return Verdict.SLOWER, None
    if _lies_far_above(sides[1], sides[0], bound):
        return Verdict.FASTER, None
    past = abs(found.log_ratio) > math.log(bound)
    waves = zip(*sides, strict=True)
    slower = [statistics.median(own) > statistics.median(other) for own, other in waves]
    agreeing = slower.count(found.log_ratio > 0)
    if past and found.p_value < alpha and agreeing >= WAVES_TO_CONFIRM:
        return Verdict.SLOWER if found.log_ratio > 0 else Verdict.FASTER, None
    if past and found.p_value < 0.05:
        return Verdict.INCONCLUSIVE, Reason.NOT_CONFIRMED
    return Verdict.INCONCLUSIVE, Reason.NEAR_THRESHOLD if high / low < bound else Reason.TOO_NOISY


def is_hopeless(found: Estimate, so_far: Comparison, alpha: float, most_waves: int) -> bool:
    """Say whether `confirm` would stay undecided to the last wave, even with much luck."""
    if so_far.waves < _FEWEST_TO_GIVE_UP or so_far.is_suspect:
        return False
    shrinking = found.of_forks + found.of_interpreters
    at_best = shrinking * so_far.waves / most_waves / _LUCK
    error = math.sqrt(max(found.error**2 - shrinking, 0) + at_best)
    reach, size = 2 * math.sqrt(shrinking - at_best), abs(found.log_ratio)
    bound = math.log1p(so_far.threshold_percent / 100)
    may_be_same = max(size - reach, 0) + ndtri(0.95) * error < bound
    may_be_changed = size + reach > max(bound, -ndtri(alpha / 2) * error)
    return not (may_be_same or may_be_changed)


def may_be_decided(found: Estimate, so_far: Comparison, bias: float) -> bool:
    """Say whether a variant could be `faster` or `slower`, if no error but the bias were left."""
    shrinking = math.sqrt(max(found.error**2 - bias**2, 0))
    least = max(math.log1p(so_far.threshold_percent / 100), _BIASES_TO_CONFIRM * bias)
    return abs(found.log_ratio) + 3 * shrinking > least


def rank(found: Estimate, so_far: Comparison, alpha: float) -> tuple[Verdict, Reason | None]:
    """Variants share their processes, so one set of those is enough for a clear difference."""
    bound, (low, high) = 1 + so_far.threshold_percent / 100, found.interval(_CLEAR)
    if low > bound or high < 1 / bound:
        return Verdict.SLOWER if low > bound else Verdict.FASTER, None
    return confirm(found, so_far, alpha)


def _lies_far_above(high: Processes, low: Processes, bound: float) -> bool:
    """Say whether, in every wave, each process of one side took far longer than any other."""
    gap, values = min(min(a) / max(b) for a, b in zip(high, low, strict=True)), sum(map(len, high))
    if gap > max(bound, BEYOND_DOUBT) and values >= FEWEST_BEYOND_DOUBT:
        return True
    is_enough = len(high) >= WAVES_IF_FAR_APART and values >= _FEWEST_FAR_APART
    return is_enough and gap > max(bound, FAR_APART)


@dataclass(frozen=True)
class QuickTrial:
    """Stops once the ratio is surely above `above`, or surely below `below`.

    Where the first is the smaller, every ratio is soon one or the other.
    """

    above: float
    below: float

    def __call__(
        self, found: Estimate, so_far: Comparison, _: float
    ) -> tuple[Verdict, Reason | None]:
        low, high = found.interval(0.95)
        if low > self.above or high < self.below:
            return Verdict.SLOWER if self.leans_slower(so_far) else Verdict.SAME, None
        return Verdict.INCONCLUSIVE, Reason.TOO_NOISY

    def leans_slower(self, row: Comparison) -> bool:
        return (row.ratio or 1) > math.sqrt(self.above * self.below)
