"""The result of timing one case in two builds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Self

from opbench_probe.messages.checking import Agreement
from opbench_tasks.base.cases import CaseLabels
from opbench_tasks.base.verdicts import COMPARED, OutputCheck, Reason, Verdict
from opbench_tasks.base.wording import microseconds
from opbench_tasks.compare.metrics import Metric, MetricResult, of_the_work, result_for

_OF_A_METRIC = [own.name for own in fields(MetricResult) if own.name != "baseline_fastest_us"]


@dataclass(frozen=True, kw_only=True)
class Comparison(CaseLabels):
    """One row of `opbench compare`, and of `<store>/comparisons/`."""

    verdict: Verdict = Verdict.INCONCLUSIVE
    reason: str | None = None  # For people to read. Code uses `reason_code` and `metrics`.
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    p_value: float | None = None
    threshold_percent: float
    bias_percent: float | None = None
    baseline_us: float | None = None
    candidate_us: float | None = None
    output_check: OutputCheck | None = None
    # `output_change` and `memory_change` each describe a confirmed change in words.
    output_change: str | None = None
    memory_change: str | None = None
    # If the outputs could not be checked, this says why. It is not written to the store.
    output_gap: Agreement | None = None
    baseline_peak_bytes: int | None = None
    candidate_peak_bytes: int | None = None
    waves: int = 0
    # These three lists have one item for each wave that timed both builds: the wave's id, the time
    # from each baseline process, and the time from each candidate process.
    wave_ids: list[str] = field(default_factory=list)
    baseline_processes_us: list[list[float]] = field(default_factory=list)
    candidate_processes_us: list[list[float]] = field(default_factory=list)
    reason_code: Reason | None = None
    # The metric that decided the verdict. The ratio and the times above are those of this metric.
    metric: Metric | None = None
    metrics: tuple[MetricResult, ...] = ()
    timer: str | None = None  # The candidate's. The store has it in `results`, and not here.

    @property
    def slower_first_call(self) -> MetricResult | None:
        found = result_for(Metric.FIRST_CALL, self.metrics)
        return found if found and found.verdict == Verdict.SLOWER else None

    @property
    def is_compared(self) -> bool:
        """Whether the row has a ratio and a verdict that is based on it.

        A ratio alone is not enough: a case that failed in its later waves may still have a ratio
        from its first waves.
        """
        return bool(self.ratio) and self.verdict in COMPARED

    @property
    def is_suspect(self) -> bool:
        """Whether the row is inconclusive but looks like a regression.

        It looks like one if the ratio's whole confidence interval is above the threshold, or if the
        candidate failed in every wave.
        """
        if self.verdict != Verdict.INCONCLUSIVE:
            return False
        always_failed = self.reason_code == Reason.CANDIDATE_FAILS
        return always_failed or (self.ratio_low or 0) > 1 + self.threshold_percent / 100

    def as_row(self) -> dict[str, object]:
        metrics, gap = [vars(result) for result in self.metrics], self.output_gap
        return vars(self) | {"metrics": metrics, "output_gap": gap and gap.words}

    def as_metric_result(self) -> MetricResult:
        fastest_us = min(map(min, self.baseline_processes_us), default=None)
        shared = {name: getattr(self, name) for name in _OF_A_METRIC}
        return MetricResult(**shared, baseline_fastest_us=fastest_us)

    def of_its_work(self) -> Self:
        """If the launch time decided this row, return a copy with the kernel's verdict and figures.

        On an accelerator, the launch time is what the CPU spends to start a kernel, and it overlaps
        with other work. Any other row, or one with no kernel time, is returned unchanged.
        """
        work = of_the_work(self.metric, self.metrics)
        if not work or work.metric == self.metric:
            return self
        return replace(self, **{name: getattr(work, name) for name in _OF_A_METRIC})


def for_a_mean(rows: Iterable[Comparison]) -> Iterator[Comparison]:
    """Yield the rows whose ratios may be averaged over cases.

    A row is left out if the case's output has changed, or if its verdict is "unchecked", which
    means that its time says nothing about the change. If an accelerator case was judged by its
    launch time, its row is yielded with the verdict and figures of its kernel time instead.
    """
    sound = (row for row in rows if not row.output_change and row.verdict != Verdict.UNCHECKED)
    return (row.of_its_work() for row in sound)


def first_call_in_words(result: MetricResult) -> str:
    was, now = (microseconds(time_us or 1) for time_us in (result.baseline_us, result.candidate_us))
    return f"its first call took {was} before, {now} after"
