"""Says whether a slowdown is paid per call or grows with size, from two sizes. Pure."""

from typing import NamedTuple

from opbench_tasks.base.wording import microseconds
from opbench_tasks.compare.comparison import Comparison

UNKNOWN = "Whether the cost grows with size is unknown"


class AddedTime(NamedTuple):
    """What the candidate adds to a call at one size."""

    total_us: float
    us: float
    low_us: float
    high_us: float
    inputs: str

    @classmethod
    def of(cls, row: Comparison, baseline_us: float, inputs: str) -> "AddedTime":
        ratios = (r or row.ratio or 1 for r in (row.ratio, row.ratio_low, row.ratio_high))
        us, low_us, high_us = ((ratio - 1) * baseline_us for ratio in ratios)
        return cls(baseline_us + us, us, low_us, high_us, inputs)

    def __str__(self) -> str:
        return f"{'-' if self.us < 0 else '+'}{microseconds(abs(self.us) or 1e-3)} on {self.inputs}"


def growth(*sizes: AddedTime) -> str:
    """The sizes differ eightfold or more, so a cost that has not doubled does not follow them."""
    small, large = sorted(sizes)
    if large.low_us > 0 and large.low_us > 2 * small.high_us:
        verdict = "The cost grows with size"
    elif small.low_us > 0 and (
        large.us < 2 * small.us or large.high_us < small.us * large.total_us / small.total_us / 2
    ):
        verdict = "The cost is per call"
    else:
        verdict = UNKNOWN
    return f"{verdict}: {small}, {large}"
