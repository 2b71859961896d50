"""Maintains a series' usual time, against which results are judged from history.

The usual time belongs to one build, normally the latest. It follows every change that a paired
comparison measures. Otherwise it rises only slowly, so a slowdown that one night's noise hides can
still be seen on the next night. It does not follow a result that is a suspect.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.displacement import FAR, UsualTimes
from opbench_tasks.compare.metrics import Metric, result_for
from opbench_tasks.track.pool_run import Comparisons, Result
from opbench_tasks.track.series import Series
from opbench_tasks.track.suspects import Suspect

_MOST_RISE = 1.03  # In one night. This is enough to correct the errors of a long chain of ratios.


def usual_times(series: Series, tonight: Result) -> UsualTimes | None:
    if not series.usual_us:
        return None
    control_ratio = (tonight.control_us or 0) / (series.usual_control_us or math.inf)
    return UsualTimes(series.usual_us, series.usual_launch_us, control_ratio or 1)


def with_usual_times_reset(series: Series, build_key: str, slowed_by: float = 1) -> Series:
    """Take the series' last result, without a known slowdown, as the usual time of that build."""
    if not series.median_us:
        return series
    return replace(
        series,
        usual_build=build_key,
        usual_run=series.run_id,
        usual_us=series.median_us / slowed_by,
        usual_launch_us=series.launch_us and series.launch_us / slowed_by,
        usual_control_us=series.control_us,
    )


def with_usual_times_updated(
    series: Series, build_key: str, comparisons: Comparisons, suspect: Suspect | None
) -> Series:
    """Update the usual times with the series' last result, which was timed in that build."""
    if not series.usual_us:
        slowed_by = suspect.ratio if suspect and suspect.is_displaced else None
        return with_usual_times_reset(series, build_key, slowed_by or 1)
    one = comparisons.get(series.usual_build or "")
    step = one.row if one and one.row.is_compared else None
    if series.usual_build == series.good != build_key and (step or suspect):
        return series  # The next run is compared with the same build again.
    if step or series.usual_build == build_key:
        series = replace(_scaled(series, step) if step else series, usual_build=build_key)
        return series if suspect else _blended(series, _slowly_towards)
    if suspect:  # A displaced suspect can only be settled by a build that can still be run.
        return replace(series, usual_build=build_key) if suspect.is_displaced else series
    return _blended(replace(series, usual_build=build_key), _halfway_towards)


def _scaled(series: Series, step: Comparison) -> Series:
    launch = result_for(Metric.LAUNCH, step.metrics)
    work = result_for(Metric.TYPICAL, step.metrics) or result_for(Metric.KERNEL, step.metrics)
    ratio, launch_ratio = ((one and one.ratio) or 1 for one in (work or launch, launch))
    return replace(
        series,
        usual_us=series.usual_us and series.usual_us * ratio,
        usual_launch_us=series.usual_launch_us and series.usual_launch_us * launch_ratio,
    )


def _blended(series: Series, move: Callable[[float, float], float]) -> Series:
    def blend(usual_us: float | None, tonight_us: float | None) -> float | None:
        return move(usual_us, tonight_us) if usual_us and tonight_us else tonight_us or usual_us

    return replace(
        series,
        usual_run=series.run_id,
        usual_us=blend(series.usual_us, series.median_us),
        usual_launch_us=blend(series.usual_launch_us, series.launch_us),
        usual_control_us=blend(series.usual_control_us, series.control_us),
    )


def _halfway_towards(usual_us: float, tonight_us: float) -> float:
    """Average out one night's noise. A time that is far off is taken as it is."""
    is_near = 1 / FAR <= tonight_us / usual_us <= FAR
    return math.sqrt(usual_us * tonight_us) if is_near else tonight_us


def _slowly_towards(usual_us: float, tonight_us: float) -> float:
    return min(_halfway_towards(usual_us, tonight_us), usual_us * _MOST_RISE)
