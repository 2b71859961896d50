"""Makes a suspect of a case whose last good build now takes far longer than it used to."""

import math
from dataclasses import replace

from opbench_tasks.compare.displacement import FAR, UsualTimes, fastest_of_the_baseline
from opbench_tasks.compare.metrics import Metric
from opbench_tasks.track.evidence import Evidence
from opbench_tasks.track.pool_run import Result
from opbench_tasks.track.suspects import Suspect


def displaced_after(
    run_id: str,
    result: Result,
    evidence: Evidence,
    usual: UsualTimes | None,
    earlier: Suspect | None,
) -> Suspect | None:
    """Return such a suspect, if the case is one. An `earlier` one stands until it is half gone."""
    fastest_us, typical_us = _times_of_the_last_good(result, evidence)
    if not (usual and fastest_us and evidence.series):
        return earlier and replace(earlier, seen_run=run_id, is_abandoned=False)
    if earlier:  # A slow night must not settle it.
        usual = replace(usual, control_ratio=1)
    if not (metric := usual.exceeded(fastest_us, math.sqrt(FAR) if earlier else FAR)):
        return None
    ratio, is_launch = typical_us[metric] / (usual.of(metric) or 1), metric == Metric.LAUNCH
    if earlier and ratio < FAR * (earlier.ratio or 1):  # No accept covers a further step.
        return replace(earlier, seen_run=run_id, is_abandoned=False, ratio=ratio)
    return replace(
        Suspect.first_seen(result, run_id),
        why=f"the baseline {'launches' if is_launch else 'runs'} as slowly",
        since_run=earlier.since_run if earlier else run_id,
        good_run=evidence.series.good_run or evidence.series.run_id,
        is_displaced=True,
        is_of_the_launch=is_launch,
        ratio=ratio,
    )


def _times_of_the_last_good(
    result: Result, evidence: Evidence
) -> tuple[dict[Metric, float], dict[Metric, float]]:
    """Return what that build has taken tonight: in its fastest process, and in a typical one."""
    series = evidence.series
    if series and (one := evidence.comparisons.get(series.good)) and one.row.is_compared:
        typical_us = {own.metric: own.baseline_us or 0 for own in one.row.metrics}
        return fastest_of_the_baseline(one.row.metrics), typical_us
    if not (series and result.median_us and result.build.is_known_to_be(series.good)):
        return {}, {}
    launch_us = {Metric.LAUNCH: result.launch_us} if result.launch_us else {}
    fastest_us = min(result.processes_us, default=result.median_us)
    return {Metric.TYPICAL: fastest_us} | launch_us, {Metric.TYPICAL: result.median_us} | launch_us
