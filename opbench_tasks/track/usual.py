"""Maintains a series' usual time, against which results are judged from history.

The usual time belongs to one build, normally the latest. It follows every change that a paired
comparison measures. Otherwise it rises only slowly, so a slowdown that one night's noise hides can
still be seen on the next night. It does not follow a result that is a suspect.
"""

import math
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
    series: Series,
    build_key: str,
    comparisons: Comparisons,
    suspect: Suspect | None,
    is_alerted: bool = False,
) -> Series:
    """Update the usual times with the series' last result, which was timed in that build.

    The result `is_alerted` if it has just been confirmed to be slower than some earlier build.
    """
    if not series.usual_us:
        slowed_by = suspect.ratio if suspect and suspect.is_displaced else None
        return with_usual_times_reset(series, build_key, slowed_by or 1)
    one = comparisons.get(series.usual_build or "")
    step = one.row if one and one.row.is_compared else None
    if series.usual_build == series.good != build_key and (step or suspect):
        return series  # The next run is compared with the same build again.
    if is_alerted and not (step or suspect):  # The alert accounts for the whole step.
        return with_usual_times_reset(series, build_key)
    if step or series.usual_build == build_key:
        series = replace(_scaled(series, step) if step else series, usual_build=build_key)
        return series if suspect else _blended(series, _MOST_RISE)
    if suspect:  # A displaced suspect can only be settled by a build that can still be run.
        return replace(series, usual_build=build_key) if suspect.is_displaced else series
    return _blended(replace(series, usual_build=build_key))


def _scaled(series: Series, step: Comparison) -> Series:
    launch = result_for(Metric.LAUNCH, step.metrics)
    work = result_for(Metric.TYPICAL, step.metrics) or result_for(Metric.KERNEL, step.metrics)
    ratio, launch_ratio = ((one and one.ratio) or 1 for one in (work or launch, launch))
    return replace(
        series,
        usual_us=series.usual_us and series.usual_us * ratio,
        usual_launch_us=series.usual_launch_us and series.usual_launch_us * launch_ratio,
    )


def _blended(series: Series, most_rise: float = math.inf) -> Series:
    """Move the usual times towards the series' last result, raising none by over `most_rise`."""
    times = (series.usual_us, series.median_us), (series.usual_launch_us, series.launch_us)
    control = series.usual_control_us, series.control_us
    time_share, launch_share, control_share = (_share(*own, most_rise) for own in (*times, control))
    return replace(
        series,
        usual_run=series.run_id,
        usual_us=_moved(*times[0], time_share),
        usual_launch_us=_moved(*times[1], launch_share),
        # If the control caught up before the times, it would no longer excuse a slower machine.
        usual_control_us=_moved(*control, min(time_share, launch_share, control_share)),
    )


def _share(usual_us: float | None, tonight_us: float | None, most_rise: float) -> float:
    """Return the share of the way to tonight's time by which a usual time moves.

    Half of the way averages out one night's noise. A time that is far off is taken as it is.
    """
    if not (usual_us and tonight_us):
        return 1
    ratio = tonight_us / usual_us
    share = 0.5 if 1 / FAR <= ratio <= FAR else 1
    return min(share, math.log(most_rise, ratio)) if ratio > 1 else share


def _moved(usual_us: float | None, tonight_us: float | None, share: float) -> float | None:
    if not (usual_us and tonight_us):
        return tonight_us or usual_us
    return usual_us * math.pow(tonight_us / usual_us, share)
