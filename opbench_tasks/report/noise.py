"""Estimates how far noise alone may move the ratio of two times that were taken in different runs.

Each estimate is a margin: the factor by which the ratio may be too high or too low.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

FEWEST_EARLIER_RESULTS = 7  # With fewer, the variation between runs cannot be estimated.
_STANDARD_DEVIATIONS = 4
_SD_PER_MAD = 1.4826
_NEIGHBOURS = 5  # On each side of a result, for the running median.
_UNUSUAL_CONTROL = 0.2  # If the control's log time is off by more, the machine explains an outlier.
_CONFIDENCE = 0.99


def margin_between_runs(
    times_us: NDArray[np.float32], controls_us: NDArray[np.float32]
) -> float | None:
    """Estimate the margin from a series' earlier results, or return None if there are too few.

    The margin is four standard deviations, or the second largest outlier if that is more. A
    lasting step enlarges neither: the standard deviation comes from the differences between
    consecutive results, and outliers are measured from a running median. A missing time is NaN.
    """
    is_timed = times_us > 0
    if is_timed.sum() < FEWEST_EARLIER_RESULTS:
        return None
    logs, controls = np.log(times_us[is_timed]), np.log(controls_us[is_timed])
    sd = _SD_PER_MAD * float(np.median(np.abs(np.diff(logs)))) / math.sqrt(2)
    windows = sliding_window_view(np.pad(logs, _NEIGHBOURS, mode="edge"), 2 * _NEIGHBOURS + 1)
    deviations = np.abs(logs - np.median(windows, axis=1))
    is_machine_unusual = np.abs(controls - np.median(controls)) > _UNUSUAL_CONTROL
    outlier = float(np.sort(np.where(is_machine_unusual, 0, deviations))[-2])
    return math.exp(max(_STANDARD_DEVIATIONS * sd, outlier))


def margins_between_processes(
    pairs: Sequence[tuple[list[float], list[float]]],
) -> list[float | None]:
    """Estimate a margin for each pair of results from the times of their processes.

    The margin is half of Welch's 99% interval. It is None if a result has only one process.
    """
    by_shape, margins = defaultdict(list), dict[int, float]()
    for number, (one, two) in enumerate(pairs):
        if min(len(one), len(two)) > 1:
            by_shape[len(one), len(two)].append(number)
    for numbers in by_shape.values():  # One call per pair would take half a minute in a large run.
        from scipy.stats import ttest_ind  # The import takes a second, and most runs don't need it.

        one_us, two_us = zip(*(pairs[number] for number in numbers), strict=True)
        with warnings.catch_warnings(action="ignore"):  # SciPy warns if all the times are equal.
            test = ttest_ind(np.log(one_us), np.log(two_us), axis=1, equal_var=False)
            low, high = test.confidence_interval(_CONFIDENCE)
        margins |= zip(numbers, np.exp((high - low) / 2).tolist(), strict=True)
    return [margins.get(number) for number in range(len(pairs))]
