"""The stopping rules for a trial, which continues for as long as its rule says `inconclusive`."""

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

# By chance, all of one build's values exceed all the other's once in 70 times with four values
# each, and once in 924 with six. Requiring a wide gap as well makes that safe, since few cases
# differ so much between processes.
BEYOND_DOUBT, FEWEST_BEYOND_DOUBT = 3, 4
_FEWEST_FAR_APART, WAVES_IF_FAR_APART = 6, 2
_CLEAR = 0.999  # The confidence level at which a variant is decided without further waves.
_FEWEST_TO_GIVE_UP = 5
# Slightly below the number of standard errors that `confirm` requires of a small comparison.
_BIASES_TO_CONFIRM = 4
_LUCK = 2  # Later waves might have a variance this many times smaller than the earlier waves.

# Takes the estimate after a wave, the comparison so far, and the significance level.
StoppingRule = Callable[[Estimate, Comparison, float], tuple[Verdict, Reason | None]]


def confirm(found: Estimate, so_far: Comparison, alpha: float) -> tuple[Verdict, Reason | None]:
    """The strict stopping rule, whose `slower` verdict can raise an alert.

    A case is the same if its 90% interval is within the threshold. It has changed if the builds'
    times are far apart, or if the change is past the threshold, significant at `alpha`, and in the
    same direction in three waves. docs/method.md derives this rule.
    """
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
    """Return whether `confirm` would still be undecided after `most_waves`, even with much luck."""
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
    """Return whether more waves could still make a variant `faster` or `slower`.

    This assumes the best case, in which every error except the `bias` averages out.
    """
    shrinking = math.sqrt(max(found.error**2 - bias**2, 0))
    least = max(math.log1p(so_far.threshold_percent / 100), _BIASES_TO_CONFIRM * bias)
    return abs(found.log_ratio) + 3 * shrinking > least


def rank(found: Estimate, so_far: Comparison, alpha: float) -> tuple[Verdict, Reason | None]:
    """The stopping rule for variants: accept a very clear difference at once, else use `confirm`.

    Variants take turns in the same processes, so one wave can be enough.
    """
    bound, (low, high) = 1 + so_far.threshold_percent / 100, found.interval(_CLEAR)
    if low > bound or high < 1 / bound:
        return Verdict.SLOWER if low > bound else Verdict.FASTER, None
    return confirm(found, so_far, alpha)


def _lies_far_above(high: Processes, low: Processes, bound: float) -> bool:
    """Return whether, in every wave, the fastest process of `high` is far slower than the slowest
    process of `low`.

    The smaller the gap, the more processes and waves are required.
    """
    gap, values = min(min(a) / max(b) for a, b in zip(high, low, strict=True)), sum(map(len, high))
    if gap > max(bound, BEYOND_DOUBT) and values >= FEWEST_BEYOND_DOUBT:
        return True
    is_enough = len(high) >= WAVES_IF_FAR_APART and values >= _FEWEST_FAR_APART
    return is_enough and gap > max(bound, FAR_APART)


@dataclass(frozen=True)
class QuickTrial:
    """A stopping rule that ends a trial once its ratio is clearly above `above` or below `below`.

    If `above` is less than `below`, every ratio meets one of the conditions after a few waves.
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
