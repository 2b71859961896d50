"""From the times of blocks to a ratio and its uncertainty. docs/verdicts.md derives it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

Values = NDArray[np.float64]
Processes = Sequence[Sequence[float]]  # By wave: a time for each process of one side.

_TRIM = 0.2
_WAVES_DISAGREE = 3  # A ratio of variances that chance gives in under a tenth of the cases.


@dataclass(frozen=True)
class Estimate:
    log_ratio: float
    error: float  # Its standard error.
    freedom: float

    def interval(self, level: float) -> tuple[float, float]:
        margin = stdtrit(self.freedom, (1 + level) / 2) * self.error
        # With one degree of freedom the margin can be too wide for a float.
        low, high = (math.exp(self.log_ratio + sign * min(margin, 50)) for sign in (-1, 1))
        return low, high

    @property
    def p_value(self) -> float:
        return float(2 * stdtr(self.freedom, -abs(self.log_ratio) / self.error))


def process_times(samples_us: Sequence[Sequence[float]]) -> list[float]:
    """One time for each process of a wave, less what each round added to all: a median polish."""
    logs = np.log(np.maximum(samples_us, 1e-6))
    processes = np.zeros((len(logs), 1))
    for _ in range(3):
        rounds = np.median(logs - processes, axis=0)
        processes = np.median(logs - rounds, axis=1, keepdims=True)
    return [float(time_us) for time_us in np.exp(processes[:, 0] + np.median(rounds))]


def estimate(candidate: Processes, baseline: Processes, bias: float) -> Estimate | None:
    """Yuen's trimmed t over all waves. None while a side has a single process.

    `bias` is the standard deviation of an error that more processes do not shrink.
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
    if len(waves) > 2:  # A wave's processes may share an effect, which only waves can show.
        differences = [np.median(wave[0]) - np.median(wave[1]) for wave in waves]
        between = float(np.var(differences, ddof=1)) / len(waves)
        if between > _WAVES_DISAGREE * variance:
            freedom = len(waves) - 1
        variance = max(variance, between)
    total = max(variance + bias**2, 1e-18)
    # Satterthwaite's degrees of freedom, with the bias taken as known.
    return Estimate(own - other, math.sqrt(total), freedom * (total / max(variance, 1e-18)) ** 2)


def _trimmed(values: Values) -> tuple[float, float, int]:
    """The trimmed mean, its variance, and how many values it kept."""
    cut = int(_TRIM * len(values))
    middle = np.sort(values)[cut : len(values) - cut]
    winsorised = np.clip(values, middle[0], middle[-1])
    squares = float(np.var(winsorised)) * len(values)
    return float(middle.mean()), squares / (len(middle) * (len(middle) - 1)), len(middle)
