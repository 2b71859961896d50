"""What a series' last good build usually takes, whatever one night has read. Pure.

It follows every change that builds side by side have shown. Anything else may raise it only slowly,
so a shared slowdown that one night's noise hides is still there to be seen on the next.
"""

import math
from dataclasses import replace

from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.displacement import FAR, UsualTimes
from opbench_tasks.compare.metrics import Metric, result_for
from opbench_tasks.track.pool_run import Result
from opbench_tasks.track.series import Series

_MOST_RISE = 1.03  # In a night. It takes up the errors of a long chain of ratios.


def usual_times(series: Series, tonight: Result) -> UsualTimes | None:
    if not series.usual_us:
        return None
    control_ratio = (tonight.control_us or 0) / (series.usual_control_us or math.inf)
    return UsualTimes(series.usual_us, series.usual_launch_us, control_ratio or 1)


def with_its_last_times_as_usual(series: Series, slowed_by: float = 1) -> Series:
    if not series.median_us:
        return series
    launch_us = series.launch_us and series.launch_us / slowed_by
    usual_us, control_us = series.median_us / slowed_by, series.control_us
    return replace(
        series, usual_us=usual_us, usual_launch_us=launch_us, usual_control_us=control_us
    )


def moved_on(series: Series, step: Comparison | None, is_suspect: bool) -> Series:
    """Update a series whose last result is of its good build. `step` has led to that build."""
    if not (series.usual_us and series.median_us):
        return series
    results = step.metrics if step and step.is_compared else ()
    launch = result_for(Metric.LAUNCH, results)
    work = result_for(Metric.TYPICAL, results) or result_for(Metric.KERNEL, results) or launch
    usual_us = series.usual_us * (work.ratio or 1 if work else 1)
    launch_us = series.usual_launch_us and series.usual_launch_us * (
        launch.ratio or 1 if launch else 1
    )
    if is_suspect:
        return replace(series, usual_us=usual_us, usual_launch_us=launch_us)
    return replace(
        series,
        usual_us=_towards(usual_us, series.median_us),
        usual_launch_us=_towards(launch_us, series.launch_us),
        usual_control_us=_towards(series.usual_control_us, series.control_us),
    )


def _towards(usual_us: float | None, tonight_us: float | None) -> float | None:
    """One lucky night counts half. A far lower time shows that the usual one was a spell."""
    if not (usual_us and tonight_us) or tonight_us < usual_us / FAR:
        return tonight_us or usual_us
    return min(math.sqrt(usual_us * tonight_us), usual_us * _MOST_RISE)
