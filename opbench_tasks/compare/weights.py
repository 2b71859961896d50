"""Weighs the changes of a traced suite by each case's share of the model's step. Pure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opbench_tasks.base.verdicts import CHANGED, Verdict
from opbench_tasks.compare.comparison import Comparison


@dataclass(frozen=True)
class WeighedCase:
    row: Comparison
    share: float  # Of the step's time in the baseline.

    @property
    def change(self) -> float:
        """What the case adds to the step's time, as a share of that time."""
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
    whole: Comparison  # The step's own ratio and verdict.
    cases: list[WeighedCase]
    left_out: int  # Traced cases that were not timed on both sides.

    @property
    def is_slower(self) -> bool:
        return self.whole.verdict == Verdict.SLOWER

    def by_operator(self, only_sure: bool = False) -> list[Operator]:
        """Split the step by operator, beginning with the one that does most to move it."""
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


def weigh(rows: Sequence[Comparison], calls: Mapping[str, int], whole: Comparison) -> ModelStep:
    """Weigh the rows in the step's mode by each case's `calls`."""
    traced = [row.of_its_work() for row in rows if row.case_id in calls and row.mode == whole.mode]
    timed = [row for row in traced if row.is_compared]
    times_us = [calls[row.case_id] * (row.baseline_us or 0) for row in timed]
    total_us = sum(times_us)
    cases = [WeighedCase(row, own / total_us) for row, own in zip(timed, times_us, strict=True)]
    return ModelStep(whole, cases, len(traced) - len(cases))
