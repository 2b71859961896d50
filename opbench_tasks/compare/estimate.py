"""From the times of blocks to a ratio and its uncertainty. docs/method.md derives it."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Processes = Sequence[Sequence[float]]  # By wave: a time for each process of one side.

_TRIM = 0.2
_USUAL_SCATTER_FREEDOM = 4  # So many degrees of freedom does it weigh, beside those of the data.
_WAVES_DISAGREE = 3  # A ratio of variances that chance gives in under a tenth of the cases.
_INTERPRETERS_DISAGREE = 4  # The same, for the forks of different interpreters.


@dataclass(frozen=True)
class Errors:
    """The standard deviations, in log time, of the errors that more forks do not shrink."""

    bias: float  # Of two installations.
    interpreter: float = 0  # What all the forks of one interpreter share.
    generation: float = 0  # What the page cache adds between the sides, in one generation.
    # On a device: the usual scatter of single values, since a first pass has too few to show it.
    replicate: float = 0


@dataclass(frozen=True)
class Estimate:
    log_ratio: float
    error: float  # Its standard error.
    freedom: float
    # The parts of its variance that more waves shrink, and that only more interpreters do.
    of_forks: float = 0
    of_interpreters: float = 0

    def interval(self, level: float) -> tuple[float, float]:
        from scipy.special import stdtrit  # Those who only read alerts are spared its import.

        margin = stdtrit(self.freedom, (1 + level) / 2) * self.error
        # With one degree of freedom the margin can be too wide for a float.
        low, high = (math.exp(self.log_ratio + sign * min(margin, 50)) for sign in (-1, 1))
        return low, high

    @property
    def p_value(self) -> float:
        from scipy.special import stdtr

        return float(2 * stdtr(self.freedom, -abs(self.log_ratio) / self.error))


def generations_of(wave_ids: Sequence[str]) -> list[Hashable]:
    """Name each wave's generation. A wave of fresh interpreters is a generation of its own."""
    return [one.partition(".")[0] if "." in one else n for n, one in enumerate(wave_ids)]


def estimate(
    candidate: Processes,
    baseline: Processes,
    errors: Errors,
    generations: Sequence[Hashable] | None = None,
) -> Estimate | None:
    """Yuen's trimmed t over all waves. None while a side has a single process.

    The waves of one generation are forks of the same interpreters, in the same order.
    """
    waves = [np.log([own, other]) for own, other in zip(candidate, baseline, strict=True)]
    # Taking out a wave's level takes one of its degrees of freedom, which the variance gets back.
    values = np.hstack([wave - np.median(wave) for wave in waves])
    if values.shape[1] < 2:
        return None
    regained = values.size / (values.size - len(waves)) if len(waves) > 1 else 1
    (own, own_variance, kept), (other, other_variance, _) = map(_trimmed, values)
    variance = (own_variance + other_variance) * regained
    shares = own_variance**2 + other_variance**2
    freedom = (kept - 1) * ((own_variance + other_variance) ** 2 / shares if shares else 2)
    if values.shape[1] == len(waves):  # With one process a side, the sides mirror each other.
        freedom = kept - 1
    if errors.replicate:
        usual, own_freedom = 2 * errors.replicate**2 / values.shape[1], freedom
        freedom = own_freedom + _USUAL_SCATTER_FREEDOM
        variance = (own_freedom * variance + _USUAL_SCATTER_FREEDOM * usual) / freedom
    if len(waves) > 2:  # A wave's processes may share an effect, which only waves can show.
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
    if seen_freedom:  # The data show more than was allowed for, and few interpreters tell how much.
        variance, freedom, known = variance + shared, min(freedom, seen_freedom), 0.0
    else:
        known = shared
    cached = errors.generation**2 * _concentration([generation for generation, _ in parents])
    total = max(variance + known + cached + errors.bias**2, 1e-18)
    # Satterthwaite's degrees of freedom, with the other errors taken as known.
    freedom *= (total / max(variance, 1e-18)) ** 2
    # Yuen's variance holds as much of the interpreters' as if each fork had had its own.
    of_interpreters = shared + 2 * errors.interpreter**2 / len(parents)
    of_forks = max(variance + known - of_interpreters, 0)
    of_interpreters = variance + known - of_forks + cached
    return Estimate(own - other, math.sqrt(total), freedom, of_forks, of_interpreters)


def _of_interpreters(
    values: Values, parents: Sequence[Hashable], allowed: float
) -> tuple[float, int | None]:
    """Return the variance that forks hide by sharing their interpreters.

    It comes with degrees of freedom if it is the data's own, by an analysis of variance.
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
    """Return the share of a group effect's variance that is left in the mean over these members."""
    return sum(size**2 for size in Counter(members).values()) / len(members) ** 2


def _trimmed(values: Values) -> tuple[float, float, int]:
    """The trimmed mean, its variance, and how many values it kept."""
    cut = int(_TRIM * len(values))
    middle = np.sort(values)[cut : len(values) - cut]
    winsorised = np.clip(values, middle[0], middle[-1])
    squares = float(np.var(winsorised)) * len(values)
    return float(middle.mean()), squares / (len(middle) * (len(middle) - 1)), len(middle)
