"""A case's median and spread, from its samples."""

import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Samples = Sequence[Sequence[float]]  # By process, then by round.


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
    """One time for each process: the mean of its middle blocks, less what each round added to all."""
    logs = np.sort(_without_rounds(samples_us), axis=1)
    cut = (logs.shape[1] + 1) // 4
    return [float(time_us) for time_us in np.exp(logs[:, cut : logs.shape[1] - cut].mean(axis=1))]


def block_scatter(samples_us: Samples) -> float:
    """Return the standard deviation of a block's log time, around its process and its round."""
    logs = _without_rounds(samples_us)
    # The medians leave about a quarter of the residuals at zero, and a few are wild.
    return float(np.quantile(np.abs(logs - np.median(logs, axis=1, keepdims=True)), 0.75))


def _without_rounds(samples_us: Samples) -> NDArray[np.float64]:
    """Return the log times, less each round's effect as a median polish finds it."""
    logs = np.log(np.maximum(samples_us, 1e-6))
    processes = np.zeros((len(logs), 1))
    for _ in range(2):
        rounds = np.median(logs - processes, axis=0)
        processes = np.median(logs - rounds, axis=1, keepdims=True)
    rounds = np.median(logs - processes, axis=0)
    return np.asarray(logs - rounds + np.median(rounds))
