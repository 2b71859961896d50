"""Detects a baseline that takes far longer than it did in earlier runs.

The cause is then outside the builds and affects both of them, so their ratio cannot reveal it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.compare.metrics import Metric, MetricResult
from opbench_tasks.compare.unpaired import judge_unpaired

# A machine can be slow for a while without the control workload showing it. That can double a time,
# but seldom in every process of this many waves.
WAVES_TO_OUTLAST_A_SPELL = 6
FAR = 1.5


@dataclass(frozen=True)
class UsualTimes:
    """A build's times in earlier runs, and how the machine's speed in this run compares."""

    time_us: float
    launch_us: float | None
    control_ratio: float  # The control workload's time in this run, divided by its usual time.

    def of(self, metric: Metric) -> float | None:
        if metric == Metric.LAUNCH:
            # A call with no kernel stores its launch as its time.
            return self.launch_us or self.time_us
        return self.time_us if metric in (Metric.TYPICAL, Metric.KERNEL) else None

    def exceeded(self, fastest_us: Mapping[Metric, float], factor: float = FAR) -> Metric | None:
        """Return the first metric in which even the fastest process is `factor` times slower than
        usual, after allowing for the machine's speed.

        Return None if there is no such metric.
        """
        for metric, time_us in fastest_us.items():
            ratio = time_us / (self.of(metric) or time_us)
            if judge_unpaired(ratio, 1, self.control_ratio, factor - 1).verdict == Verdict.SLOWER:
                return metric
        return None


def fastest_of_the_baseline(results: Iterable[MetricResult]) -> dict[Metric, float]:
    return {one.metric: one.baseline_fastest_us for one in results if one.baseline_fastest_us}
