"""Notices a baseline that takes far longer than it used to. Pure.

Both sides then share a cause that is no part of a build, and their ratio cannot show it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.compare.metrics import Metric, MetricResult
from opbench_tasks.compare.unpaired import judge_unpaired

# A slow spell that the control misses can double a time, but seldom in every process of a wave.
WAVES_TO_OUTLAST_A_SPELL = 6
FAR = 1.5


@dataclass(frozen=True)
class UsualTimes:
    """What a build used to take, and how the machine's speed differs tonight."""

    time_us: float
    launch_us: float | None
    control_ratio: float  # Tonight's control over the usual one.

    def of(self, metric: Metric) -> float | None:
        if metric == Metric.LAUNCH:
            return self.launch_us or self.time_us  # A call with no kernel has only its launch.
        return self.time_us if metric in (Metric.TYPICAL, Metric.KERNEL) else None

    def exceeded(self, fastest_us: Mapping[Metric, float], factor: float = FAR) -> Metric | None:
        """Return the first metric in which even the fastest process takes that much longer."""
        for metric, time_us in fastest_us.items():
            ratio = time_us / (self.of(metric) or time_us)
            if judge_unpaired(ratio, 1, self.control_ratio, factor - 1).verdict == Verdict.SLOWER:
                return metric
        return None


def fastest_of_the_baseline(results: Iterable[MetricResult]) -> dict[Metric, float]:
    return {one.metric: one.baseline_fastest_us for one in results if one.baseline_fastest_us}
