"""Notices a baseline that takes far longer than it did on its own night. Pure.

Both sides then share a cause that is no part of a build, and their ratio cannot show it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from opbench_tasks.compare.metrics import Metric, MetricResult

# A case may feel none of a change in the machine's speed, or more of it than the control does:
# where a shared machine slowed the control 1.8 times, it slowed small operators up to 2.4 times.
MACHINE_EXPONENT = 1.5
# A slow spell that the control misses can double a time, but seldom in every process of a wave.
WAVES_TO_OUTLAST_A_SPELL = 6
_FAR = 1.5


@dataclass(frozen=True)
class StoredTimes:
    """What a baseline took on its own night, and how the machine's speed differs tonight."""

    median_us: float
    launch_us: float | None
    control_ratio: float  # Tonight's control over that night's.

    def of(self, metric: Metric) -> float | None:
        if metric == Metric.LAUNCH:
            return self.launch_us
        return self.median_us if metric in (Metric.TYPICAL, Metric.KERNEL) else None

    def displaced(self, results: Sequence[MetricResult]) -> MetricResult | None:
        """Return the first metric in which even the baseline's fastest process is far too slow."""
        allowed = _FAR * max(1, self.control_ratio) ** MACHINE_EXPONENT
        for result in results:
            stored_us = self.of(result.metric)
            if stored_us and (result.baseline_fastest_us or 0) > allowed * stored_us:
                return result
        return None
