"""The metrics, or kinds of time, that a case has, and the result of comparing one metric."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from opbench_tasks.base.verdicts import Reason, Verdict


class Metric(StrEnum):
    """A kind of time that is measured for a case. The values are stored, and must not change."""

    TYPICAL = "typical call"
    KERNEL = "kernel"
    MEAN = "mean"
    LAUNCH = "launch"
    FIRST_CALL = "first call"


ON_ACCELERATORS = Metric.KERNEL, Metric.LAUNCH


@dataclass(frozen=True, kw_only=True)
class MetricResult:
    """One row of `<store>/metrics/`."""

    metric: Metric
    verdict: Verdict
    reason_code: Reason | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    p_value: float | None = None
    threshold_percent: float | None = None
    baseline_us: float | None = None
    candidate_us: float | None = None
    baseline_fastest_us: float | None = None  # The baseline's fastest process in any wave.


def result_for(metric: Metric | None, results: Sequence[MetricResult]) -> MetricResult | None:
    return next((result for result in results if result.metric == metric), None)


def of_the_work(deciding: Metric | None, results: Sequence[MetricResult]) -> MetricResult | None:
    """Return the `deciding` metric's result, or the kernel's if the launch is deciding.

    Trends, averages and traced steps use this result, because a launch overlaps with other work.
    """
    kernel = result_for(Metric.KERNEL, results) if deciding == Metric.LAUNCH else None
    return kernel or result_for(deciding, results)


def slower_on_the_device(results: Sequence[MetricResult]) -> list[Metric]:
    """List the accelerator metrics, kernel or launch, that are confirmed to be slower."""
    slower = (result.metric for result in results if result.verdict == Verdict.SLOWER)
    return [metric for metric in slower if metric in ON_ACCELERATORS]
