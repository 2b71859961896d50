"""The kinds of time that a case has, and the result of comparing one of them. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from opbench_tasks.base.verdicts import Reason, Verdict


class Metric(StrEnum):
    """The values are stored, so none may change."""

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
    baseline_fastest_us: float | None = None  # Of its processes, in any wave.


def result_for(metric: Metric | None, results: Sequence[MetricResult]) -> MetricResult | None:
    return next((result for result in results if result.metric == metric), None)


def of_the_work(deciding: Metric | None, results: Sequence[MetricResult]) -> MetricResult | None:
    """Return the result for the call's own work: the deciding one, or for a launch its kernel's.

    Levels, means and a traced step are made of these, since a launch overlaps with other work.
    """
    kernel = result_for(Metric.KERNEL, results) if deciding == Metric.LAUNCH else None
    return kernel or result_for(deciding, results)


def slower_on_the_device(results: Sequence[MetricResult]) -> list[Metric]:
    """Name which of the kernel and the launch are confirmed to be slower."""
    slower = (result.metric for result in results if result.verdict == Verdict.SLOWER)
    return [metric for metric in slower if metric in ON_ACCELERATORS]
