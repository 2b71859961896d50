"""Judges a result from its series' history, where no paired comparison is available.

The result is compared with what the series took before. A single result must stand out from all the
noise between runs. Five results in a row need a smaller margin, since outliers do not last.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from opbench_tasks.base.verdicts import CHANGED
from opbench_tasks.compare.unpaired import UnpairedVerdict, judge_unpaired
from opbench_tasks.settings.model import Settings
from opbench_tasks.track.pool_run import Result
from opbench_tasks.track.series import Series

_FEWEST_EARLIER = 7  # With fewer results, the noise between runs cannot be estimated.
_LASTING = 5  # A change that lasts for this many results is not an outlier.
_MOST_BEFORE = 30  # The results with which a lasting change is compared.
_TYPICAL_SHARE = 0.8  # A lasting change must lie further out than this share of those results.
_STANDARD_DEVIATIONS, _SD_PER_MAD = 4, 1.4826
_UNUSUAL_CONTROL = 0.2  # If the control's log time is off by more, the machine explains an outlier.
_CONFIDENCE = 0.99


class EarlierResults(NamedTuple):
    """One value for each earlier run. A run without a result has NaN."""

    run_ids: NDArray[np.str_]
    times_us: NDArray[np.float32]
    controls_us: NDArray[np.float32]


@dataclass(frozen=True, kw_only=True)
class HistoryVerdict(UnpairedVerdict):
    before_us: float
    before_control_us: float | None
    before_run: str  # The last run in which the series took that time.


def judge_from_history(
    settings: Settings,
    unpaired: list[tuple[Result, Series]],
    earlier: Mapping[str, EarlierResults],
    accepted_run: str,
) -> dict[str, HistoryVerdict]:
    """Return the verdicts by case id. `earlier` is by series id.

    A young series knows only the noise between its processes. That understates the noise between
    runs, so it gets the wider threshold. `accepted_run` is the last whose suspects were accepted.
    """
    margins = margins_between_processes([(r.processes_us, s.processes_us) for r, s in unpaired])
    verdicts = {}
    for (result, series), margin in zip(unpaired, margins, strict=True):
        own = earlier[series.series_id]
        own = EarlierResults(*(values[own.times_us > 0] for values in own))  # type: ignore[arg-type]
        threshold, lasting = settings.report.threshold_percent / 100, None
        if len(own.run_ids) >= _FEWEST_EARLIER:
            threshold = settings.compare.threshold_for(result.case) / 100
            margin = _margin_between_runs(own, series.usual_us or 1, result.median_us or 1)
            # A step before these runs has been measured or accepted, and is not news.
            since_run = max(series.paired_run or "", accepted_run)
            lasting = _lasting_change(result, own, since_run, threshold)
        usual = series.usual_us or 1, series.usual_control_us, series.usual_run or series.run_id
        found = _compared(result.median_us or 1, result.control_us, *usual, margin, threshold)
        is_lasting = lasting and lasting.verdict in CHANGED and found.verdict not in CHANGED
        verdicts[result.case.case_id] = lasting if lasting and is_lasting else found
    return verdicts


def _compared(
    time_us: float,
    control_us: float | None,
    before_us: float,
    before_control_us: float | None,
    before_run: str,
    margin: float | None,
    threshold: float,
) -> HistoryVerdict:
    control_ratio = control_us / before_control_us if control_us and before_control_us else 1
    found = judge_unpaired(time_us / before_us, margin, control_ratio, threshold)
    return HistoryVerdict(
        **vars(found),
        before_us=before_us,
        before_control_us=before_control_us,
        before_run=before_run,
    )


def _margin_between_runs(earlier: EarlierResults, usual_us: float, time_us: float) -> float:
    """Return the factor by which noise may have moved `time_us` away from `usual_us`.

    That is four standard deviations, or the largest outlier in that direction if that is more. A
    lasting step enlarges neither: the standard deviation comes from the differences between
    consecutive results, and an outlier must differ from the results both before and after it.
    """
    sign = 1 if time_us > usual_us else -1  # From here on, the change in question is a rise.
    logs, controls = sign * np.log(earlier.times_us), np.log(earlier.controls_us)
    sd = _SD_PER_MAD * float(np.median(np.abs(np.diff(logs)))) / math.sqrt(2)
    medians = np.median(sliding_window_view(np.pad(logs, _LASTING, mode="edge"), _LASTING), axis=1)
    before, after = medians[: len(logs)], medians[-len(logs) :]
    deviations = logs - np.maximum(before, after)
    is_machine_unusual = np.abs(controls - np.median(controls)) > _UNUSUAL_CONTROL
    outlier = float(np.where(is_machine_unusual, 0, deviations).max())
    # A recent low outlier has pulled the usual time down, and returning from it is not a change.
    lowered = max(sign * math.log(usual_us), logs[-_LASTING:].min())
    dip = max(0, np.median(logs[-2 * _LASTING - 1 :]) - lowered)
    return math.exp(max(_STANDARD_DEVIATIONS * sd, outlier) + dip)


def _lasting_change(
    result: Result, earlier: EarlierResults, since_run: str, threshold: float
) -> HistoryVerdict | None:
    """Compare the least changed of the last five results with the median of those before them.

    Return None unless the step came after `since_run`. Results from before that run are used only
    while there are too few later ones.
    """
    stop = len(earlier.run_ids) + 1 - _LASTING
    since = int(np.searchsorted(earlier.run_ids, since_run))
    start = max(stop - _MOST_BEFORE, since if stop - since >= _FEWEST_EARLIER else 0)
    if stop - start < _FEWEST_EARLIER:
        return None
    before = slice(start, stop)
    before_us = float(np.median(earlier.times_us[before]))
    deviations = np.log(earlier.times_us[before] / before_us)
    margin = math.exp(np.quantile(np.abs(deviations), _TYPICAL_SHARE, method="higher"))
    times_us = np.append(earlier.times_us[before.stop :], result.median_us or np.nan)
    time_us = float(np.clip(before_us, times_us.min(), times_us.max()))
    # The step lies where it best divides the results nearer the old time from those nearer the new.
    is_old = np.abs(deviations) < np.abs(deviations - math.log(time_us / before_us))
    before_run = str(earlier.run_ids[start + np.cumsum(np.where(is_old, 1, -1)).argmax()])
    if before_run <= since_run:
        return None
    controls_us = earlier.controls_us[before.stop :], earlier.controls_us[before]
    now, then = (float(np.nan_to_num(np.median(own))) or None for own in controls_us)
    return _compared(time_us, now, before_us, then, before_run, margin, threshold)


def margins_between_processes(
    pairs: Sequence[tuple[list[float], list[float]]],
) -> list[float | None]:
    """Return the factor by which noise may move each ratio, from the times of its processes.

    That is half of Welch's 99% interval. It is None if a result has only one process.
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
