"""Decides, from timings at two input sizes, whether a slowdown is per call or grows with size."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from opbench_tasks.base.wording import microseconds
from opbench_tasks.compare.comparison import Comparison

# The minimum ratio of the two sizes. Below it, a cost per element may look constant.
_LEAST_FACTOR = 8
_DEAREST_ELEMENT_US = 0.05  # Roughly the cost per element of sorting or of a special function.


class Cost(Enum):
    GROWS = "The cost grows with size"
    PER_CALL = "The cost is per call"
    PER_CALL_OR_OTHER_INPUTS = "The cost is per call, or lies in the inputs that kept their size"
    UNKNOWN = "Whether the cost grows with size is unknown"


class AddedTime(NamedTuple):
    """The time that the candidate adds to a call at one input size, with its interval."""

    total_us: float
    us: float
    low_us: float
    high_us: float
    inputs: str
    elements: Sequence[int]  # The number of elements in each input.

    @classmethod
    def of(
        cls, row: Comparison, baseline_us: float, inputs: str, elements: Sequence[int]
    ) -> "AddedTime":
        ratios = (r or row.ratio or 1 for r in (row.ratio, row.ratio_low, row.ratio_high))
        us, low_us, high_us = ((ratio - 1) * baseline_us for ratio in ratios)
        return cls(baseline_us + us, us, low_us, high_us, inputs, elements)

    def __str__(self) -> str:
        return f"{'-' if self.us < 0 else '+'}{microseconds(abs(self.us) or 1e-3)} on {self.inputs}"


@dataclass(frozen=True)
class Growth:
    cost: Cost = Cost.UNKNOWN
    # The smaller size first; empty if the case runs at only one size.
    sizes: tuple[AddedTime, ...] = ()

    def __str__(self) -> str:
        evidence = ", ".join(map(str, self.sizes))
        evidence = evidence or "the case does not run on inputs of another length"
        return f"{self.cost.value}: {evidence}"


def growth(*sizes: AddedTime) -> Growth:
    small, large = sorted(sizes, key=lambda size: sum(size.elements))
    return Growth(_cost(small, large), (small, large))


def _cost(small: AddedTime, large: AddedTime) -> Cost:
    if large.low_us > 0 and large.low_us > 2 * small.high_us:
        return Cost.GROWS
    if len(small.elements) != len(large.elements):
        return Cost.UNKNOWN
    pairs = list(zip(small.elements, large.elements, strict=True))
    factor = min((many / few for few, many in pairs if few and many != few), default=1)
    if factor < _LEAST_FACTOR or not _is_constant(small, large, factor):
        return Cost.UNKNOWN
    kept_elements = sum(few for few, many in pairs if few == many)
    may_lie_in_kept = kept_elements * _DEAREST_ELEMENT_US > small.us / 2
    return Cost.PER_CALL_OR_OTHER_INPUTS if may_lie_in_kept else Cost.PER_CALL


def _is_constant(small: AddedTime, large: AddedTime, factor: float) -> bool:
    """Return whether the added time is about the same at both sizes, which differ by `factor`.

    It must be present at both, and far below what a cost per element would give at the larger size.
    """
    is_at_both = small.low_us > 0 and large.high_us > small.low_us / 2
    if not is_at_both or large.high_us >= small.us * factor / 2:
        return False
    # In a long call, noise may make the added time seem to double. That is accepted if its share of
    # the call has at least halved.
    return large.us < 2 * small.us or large.high_us < small.us * large.total_us / small.total_us / 2
