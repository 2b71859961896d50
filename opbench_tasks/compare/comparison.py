"""The result of timing one case in two builds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Self

from opbench_probe.messages.checking import Agreement
from opbench_tasks.base.cases import CaseLabels
from opbench_tasks.base.verdicts import COMPARED, DECIDED, OutputCheck, Reason, Verdict
from opbench_tasks.base.wording import interval, microseconds, percent
from opbench_tasks.compare.metrics import Metric, MetricResult, of_the_work, result_for

_OF_A_METRIC = [own.name for own in fields(MetricResult) if own.name != "baseline_fastest_us"]


@dataclass(frozen=True, kw_only=True)
class Comparison(CaseLabels):
    """One row of `opbench compare`, and of `<store>/comparisons/`."""

    verdict: Verdict = Verdict.INCONCLUSIVE
    reason: str | None = None  # For people. Code reads `reason_code` and `metrics`.
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    p_value: float | None = None
    threshold_percent: float
    bias_percent: float | None = None
    baseline_us: float | None = None
    candidate_us: float | None = None
    output_check: OutputCheck | None = None
    output_change: str | None = None  # In words, once confirmed; and so is the next.
    memory_change: str | None = None
    output_gap: Agreement | None = None  # The check that could not be made. It is not stored.
    baseline_peak_bytes: int | None = None
    candidate_peak_bytes: int | None = None
    waves: int = 0
    # Of the waves that timed both sides.
    wave_ids: list[str] = field(default_factory=list)
    baseline_processes_us: list[list[float]] = field(default_factory=list)
    candidate_processes_us: list[list[float]] = field(default_factory=list)
    reason_code: Reason | None = None
    metric: Metric | None = None  # The one that decides, and whose figures these are.
    metrics: tuple[MetricResult, ...] = ()

    @property
    def slower_first_call(self) -> MetricResult | None:
        found = result_for(Metric.FIRST_CALL, self.metrics)
        return found if found and found.verdict == Verdict.SLOWER else None

    @property
    def is_compared(self) -> bool:
        """A trial that has ended in failures may still have the ratio of its first waves."""
        return bool(self.ratio) and self.verdict in COMPARED

    @property
    def is_suspect(self) -> bool:
        """Whether it is inconclusive, yet surely past the threshold or failing in every wave."""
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
        """Return the row with the kernel's verdict and figures, if it has those of the launch."""
        work = of_the_work(self.metric, self.metrics)
        if not work or work.metric == self.metric:
            return self
        return replace(self, **{name: getattr(work, name) for name in _OF_A_METRIC})


def for_a_mean(rows: Iterable[Comparison]) -> Iterator[Comparison]:
    """Yield the rows whose ratios belong in one mean: of a call's work, with the same output."""
    sound = (row for row in rows if not row.output_change and row.verdict != Verdict.UNCHECKED)
    return (row.of_its_work() for row in sound)


def first_call_in_words(result: MetricResult) -> str:
    was, now = (microseconds(time_us or 1) for time_us in (result.baseline_us, result.candidate_us))
    return f"its first call took {was} before, {now} after"


def change_in_words(row: Comparison) -> str:
    if not (row.ratio and row.baseline_us and row.candidate_us):
        return f"{row.verdict}: {row.reason}"
    times = f"{microseconds(row.baseline_us)} before, {microseconds(row.candidate_us)} after"
    within = f" ({interval(row.ratio_low, row.ratio_high)})" if row.ratio_low else ""
    effects = filter(None, [row.output_change, row.memory_change])
    notes = [row.reason] if row.reason and row.verdict in DECIDED else []
    return "; ".join([*effects, f"{times}, {percent(row.ratio)}{within}", *notes])
