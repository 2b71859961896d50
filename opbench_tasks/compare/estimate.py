"""Estimates the ratio of two builds' times, and its uncertainty. docs/method.md derives it."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Processes = Sequence[Sequence[float]]  # For one build: by wave, then one time for each process.

_TRIM = 0.2
# The weight of the usual scatter, in degrees of freedom, when it is pooled with the observed
# scatter.
_USUAL_SCATTER_FREEDOM = 4
_WAVES_DISAGREE = 3  # Chance gives a ratio of variances above this in under a tenth of cases.
_INTERPRETERS_DISAGREE = 4  # The same limit, for comparing the forks of different interpreters.


@dataclass(frozen=True)
class Errors:
    """The standard deviations, in log time, of the errors that more forks do not reduce."""

    bias: float  # The difference between two installations of the same build.
    interpreter: float = 0  # The effect that all the forks of one interpreter share.
    generation: float = 0  # The page cache's effect on the ratio, constant within a generation.
    # On an accelerator: the usual scatter of single values, since a first wave has too few values
    # to estimate it.
    replicate: float = 0


@dataclass(frozen=True)
class Estimate:
    log_ratio: float
    error: float  # The standard error of `log_ratio`.
    freedom: float
    # The part of the variance that more waves reduce, and the part that only more interpreters
    # reduce.
    of_forks: float = 0
    of_interpreters: float = 0

    def interval(self, level: float) -> tuple[float, float]:
        # Imported here, so that commands that only read alerts start faster.
        from scipy.special import stdtrit

        margin = stdtrit(self.freedom, (1 + level) / 2) * self.error
        # With one degree of freedom the margin can be too wide for a float.
        low, high = (math.exp(self.log_ratio + sign * min(margin, 50)) for sign in (-1, 1))
        return low, high

    @property
    def p_value(self) -> float:
        from scipy.special import stdtr

        return float(2 * stdtr(self.freedom, -abs(self.log_ratio) / self.error))


def generations_of(wave_ids: Sequence[str]) -> list[Hashable]:
    """Return a key for each wave that identifies its generation of interpreters.

    The key is the part of the wave's id before the dot. A wave whose id has no dot counts as a
    separate generation.
    """
    return [one.partition(".")[0] if "." in one else n for n, one in enumerate(wave_ids)]


def estimate(
    candidate: Processes,
    baseline: Processes,
    errors: Errors,
    generations: Sequence[Hashable] | None = None,
) -> Estimate | None:
    """Estimate the log ratio of candidate to baseline by Yuen's trimmed t-test over all waves.

    Return None if each build has only one time. `generations` has a key for each wave; waves with
    equal keys are forks of the same interpreters, in the same order.
    """
    waves = [np.log([own, other]) for own, other in zip(candidate, baseline, strict=True)]
    # Subtracting each wave's median costs a degree of freedom; `regained` corrects the variance.
    values = np.hstack([wave - np.median(wave) for wave in waves])
    if values.shape[1] < 2:
        return None
    regained = values.size / (values.size - len(waves)) if len(waves) > 1 else 1
    (own, own_variance, kept), (other, other_variance, _) = map(_trimmed, values)
    variance = (own_variance + other_variance) * regained
    shares = own_variance**2 + other_variance**2
    freedom = (kept - 1) * ((own_variance + other_variance) ** 2 / shares if shares else 2)
    # With one process for each build, the centred values mirror each other.
    if values.shape[1] == len(waves):
        freedom = kept - 1
    if errors.replicate:
        usual, own_freedom = 2 * errors.replicate**2 / values.shape[1], freedom
        freedom = own_freedom + _USUAL_SCATTER_FREEDOM
        variance = (own_freedom * variance + _USUAL_SCATTER_FREEDOM * usual) / freedom
    # All of a wave's processes may share an effect, which shows only between waves.
    if len(waves) > 2:
        differences = [np.median(wave[0]) - np.median(wave[1]) for wave in waves]
        between = float(np.var(differences, ddof=1)) / len(waves)
        if between > _WAVES_DISAGREE * variance:
            freedom = len(waves) - 1
        variance = max(variance, between)
    generations = generations or range(len(waves))
    parents = [
        (g, n) for g, own in zip(generations, candidate, strict=True) for n in range(len(own))
    ]
    shared, seen_freedom = _of_interpreters(values, parents, errors.interpreter)
    # The interpreters differ more than was allowed for, so their variance is estimated from the
    # data, with few degrees of freedom.
    if seen_freedom:
        variance, freedom, known = variance + shared, min(freedom, seen_freedom), 0.0
    else:
        known = shared
    cached = errors.generation**2 * _concentration([generation for generation, _ in parents])
    total = max(variance + known + cached + errors.bias**2, 1e-18)
    # Satterthwaite's degrees of freedom, with the other errors taken as known.
    freedom *= (total / max(variance, 1e-18)) ** 2
    # Yuen's variance already includes the interpreters' variance, as if each fork had a separate
    # interpreter.
    of_interpreters = shared + 2 * errors.interpreter**2 / len(parents)
    of_forks = max(variance + known - of_interpreters, 0)
    of_interpreters = variance + known - of_forks + cached
    return Estimate(own - other, math.sqrt(total), freedom, of_forks, of_interpreters)


def _of_interpreters(
    values: Values, parents: Sequence[Hashable], allowed: float
) -> tuple[float, int | None]:
    """Return the extra variance of the estimate that comes from forks sharing their interpreters.

    `parents` names each column's interpreter. Normally the standard deviation `allowed` is assumed,
    and the second result is None. If an analysis of variance shows more, that estimate is returned
    with its degrees of freedom.
    """
    columns = defaultdict(list)
    for column, parent in enumerate(parents):
        columns[parent].append(column)
    groups, hidden = (
        [values[:, own] for own in columns.values()],
        _concentration(parents) - 1 / len(parents),
    )
    if 1 < len(groups) < len(parents):
        means = [group.mean(axis=1, keepdims=True) for group in groups]
        within = sum(((g - m) ** 2).sum() for g, m in zip(groups, means, strict=True))
        between = ((values - values.mean(axis=1, keepdims=True)) ** 2).sum() - within
        within, between = (
            within / (2 * (len(parents) - len(groups))),
            between / (2 * (len(groups) - 1)),
        )
        seen = (between - within) * len(groups) / len(parents)
        if between > _INTERPRETERS_DISAGREE * within and seen > allowed**2:
            return 2 * float(seen) * hidden, 2 * (len(groups) - 1)
    return 2 * allowed**2 * hidden, None


def _concentration(members: Sequence[Hashable]) -> float:
    """Return the share of a per-group variance that remains in the mean over all the members.

    `members` gives each member's group. For k groups of equal size, the result is 1/k.
    """
    return sum(size**2 for size in Counter(members).values()) / len(members) ** 2


def _trimmed(values: Values) -> tuple[float, float, int]:
    """Return the trimmed mean, its variance, and the number of values that were kept."""
    cut = int(_TRIM * len(values))
    middle = np.sort(values)[cut : len(values) - cut]
    winsorised = np.clip(values, middle[0], middle[-1])
    squares = float(np.var(winsorised)) * len(values)
    return float(middle.mean()), squares / (len(middle) * (len(middle) - 1)), len(middle)
