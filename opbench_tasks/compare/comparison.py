"""The result of timing one case in two builds."""

import re
from dataclasses import dataclass, field

from opbench_tasks.base.cases import CaseLabels
from opbench_tasks.base.verdicts import DECIDED, Verdict
from opbench_tasks.base.wording import interval, microseconds, percent
from opbench_tasks.measure.outputs import OutputCheck

FIRST_CALL = "its first call took"  # Starts that part of a reason.


@dataclass(frozen=True, kw_only=True)
class Comparison(CaseLabels):
    """One row of `opbench compare`, and of `<store>/comparisons/`."""

    verdict: Verdict = Verdict.INCONCLUSIVE
    reason: str | None = None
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
    baseline_peak_bytes: int | None = None
    candidate_peak_bytes: int | None = None
    waves: int = 0
    # Of the waves that timed both sides.
    wave_ids: list[str] = field(default_factory=list)
    baseline_processes_us: list[list[float]] = field(default_factory=list)
    candidate_processes_us: list[list[float]] = field(default_factory=list)

    @property
    def first_call_change(self) -> str | None:
        found = re.search(rf"(?:^|; )({FIRST_CALL} [^;]+)", self.reason or "")
        return found[1] if found and self.ratio else None

    @property
    def is_suspect(self) -> bool:
        """Whether it is inconclusive, yet surely past the threshold or failing in every wave."""
        if self.verdict != Verdict.INCONCLUSIVE:
            return False
        always_failed = re.match(r"the candidate failed in (\d+) of \1 waves", self.reason or "")
        return bool(always_failed) or (self.ratio_low or 0) > 1 + self.threshold_percent / 100


def change_in_words(row: Comparison) -> str:
    if not (row.ratio and row.baseline_us and row.candidate_us):
        return f"{row.verdict}: {row.reason}"
    times = f"{microseconds(row.baseline_us)} before, {microseconds(row.candidate_us)} after"
    within = f" ({interval(row.ratio_low, row.ratio_high)})" if row.ratio_low else ""
    effects = filter(None, [row.output_change, row.memory_change])
    notes = [row.reason] if row.reason and row.verdict in DECIDED else []
    return "; ".join([*effects, f"{times}, {percent(row.ratio)}{within}", *notes])
