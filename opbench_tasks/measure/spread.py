"""A case's median and spread, from its samples."""

import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Samples = Sequence[Sequence[float]]  # By process, then by round.
FAR_APART = 1.25  # Few cases ever differ by this factor from one process to the next.
_MOST_SCATTERS = 1


def median_us(samples_us: list[list[float]]) -> float:
    """The process is the unit of replication, so each counts once towards the median."""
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
    """Return one time for each process, less what each round added to all.

    It is the mean of its blocks, each of which counts as no further from their median than
    _MOST_SCATTERS: nearly as precise as a plain mean, and as robust as a median.
    """
    medians, residuals, scatter = _around_medians(samples_us)
    most = _MOST_SCATTERS * scatter
    return [float(us) for us in np.exp(medians + np.clip(residuals, -most, most).mean(axis=1))]


def block_scatter(samples_us: Samples) -> float:
    """Return the standard deviation of a block's log time, around its process and its round."""
    return _around_medians(samples_us)[2]


def _around_medians(samples_us: Samples) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
    logs = _without_rounds(samples_us)
    residuals = logs - (medians := np.median(logs, axis=1))[:, None]
    # The medians have drawn the residuals in, so it is twice their median, and not 1.5 times.
    return medians, residuals, 2 * float(np.median(np.abs(residuals)))


def _without_rounds(samples_us: Samples) -> NDArray[np.float64]:
    """Return the log times, less each round's effect as a median polish finds it."""
    logs = np.log(np.maximum(samples_us, 1e-6))
    processes = np.zeros((len(logs), 1))
    for _ in range(2):
        rounds = np.median(logs - processes, axis=0)
        processes = np.median(logs - rounds, axis=1, keepdims=True)
    rounds = np.median(logs - processes, axis=0)
    return np.asarray(logs - rounds + np.median(rounds))
