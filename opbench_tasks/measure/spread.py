"""Computes a case's median time and its spread from the samples."""

import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Samples = Sequence[Sequence[float]]  # By process, then by round.
FAR_APART = 1.25  # Few cases ever differ by this factor from one process to the next.
_MOST_SCATTERS = 1


def median_us(samples_us: list[list[float]]) -> float:
    """Return the median of the per-process medians, so that each process counts equally."""
    return statistics.median(map(statistics.median, samples_us))


def median_and_spread(samples_us: list[list[float]]) -> dict[str, float | None]:
    medians = [statistics.median(process) for process in samples_us]
    blocks = [sample for process in samples_us for sample in process]
    quartiles = statistics.quantiles(blocks, method="inclusive") if len(blocks) > 1 else None
    return {
        "median_us": median_us(samples_us),
        "iqr_us": quartiles[2] - quartiles[0] if quartiles else None,
        "process_sd_us": statistics.stdev(medians) if len(medians) > 1 else None,
    }


def process_times(samples_us: Samples) -> list[float]:
    """Return one typical time for each process, after removing effects common to a whole round.

    The time is the mean of the process's log block times, each clipped to within _MOST_SCATTERS
    standard deviations of their median. This is nearly as precise as a plain mean, and as robust as
    a median.
    """
    medians, residuals, scatter = _around_medians(samples_us)
    most = _MOST_SCATTERS * scatter
    return [float(us) for us in np.exp(medians + np.clip(residuals, -most, most).mean(axis=1))]


def block_scatter(samples_us: Samples) -> float:
    """Return a robust standard deviation of the log block times, after removing the effects of the
    process and of the round.
    """
    return _around_medians(samples_us)[2]


def _around_medians(samples_us: Samples) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
    logs = _without_rounds(samples_us)
    residuals = logs - (medians := np.median(logs, axis=1))[:, None]
    # Subtracting fitted medians shrinks the residuals, so the factor is 2 and not the usual 1.5.
    return medians, residuals, 2 * float(np.median(np.abs(residuals)))


def _without_rounds(samples_us: Samples) -> NDArray[np.float64]:
    """Return the log times with each round's effect removed, as estimated by median polish."""
    logs = np.log(np.maximum(samples_us, 1e-6))
    processes = np.zeros((len(logs), 1))
    for _ in range(2):
        rounds = np.median(logs - processes, axis=0)
        processes = np.median(logs - rounds, axis=1, keepdims=True)
    rounds = np.median(logs - processes, axis=0)
    return np.asarray(logs - rounds + np.median(rounds))
