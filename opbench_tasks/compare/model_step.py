"""The result of comparing a traced model step, and each operator's contribution to it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from opbench_tasks.base.verdicts import CHANGED
from opbench_tasks.compare.comparison import Comparison


class WeighedCase(NamedTuple):
    row: Comparison
    share: float  # The case's share of the step's time in the baseline.

    @property
    def change(self) -> float:
        """The change in the step's time that this case causes, as a share of the step's time."""
        return self.share * ((self.row.ratio or 1) - 1)

    @property
    def has_surely_moved(self) -> bool:
        return (self.row.ratio_low or 0) > 1 or (self.row.ratio_high or 2) < 1


class Operator(NamedTuple):
    op: str
    share: float
    change: float


@dataclass(frozen=True)
class ModelStep:
    file: str
    whole: Comparison  # The ratio and verdict of the step as a whole.
    cases: list[WeighedCase]
    left_out: list[Comparison]  # The step's cases that could not be compared.

    def by_operator(self, only_sure: bool = False) -> list[Operator]:
        """Sum the cases' shares and changes by operator.

        If the step has changed or is a suspect, the operators that contribute most to the change
        come first; otherwise the most expensive do. `only_sure` leaves out cases whose interval
        includes 1.
        """
        cases = defaultdict(list)
        for case in (case for case in self.cases if case.has_surely_moved or not only_sure):
            cases[case.row.op].append(case)
        parts = [
            Operator(op, sum(case.share for case in own), sum(case.change for case in own))
            for op, own in cases.items()
        ]
        if self.whole.verdict not in CHANGED and not self.whole.is_suspect:
            return sorted(parts, key=lambda part: -part.share)
        return sorted(parts, key=lambda part: part.change, reverse=(self.whole.ratio or 1) > 1)
