"""Weighs the changes of a traced suite by each case's share of the model's step. Pure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opbench_tasks.base.verdicts import CHANGED
from opbench_tasks.compare.comparison import Comparison


@dataclass(frozen=True)
class WeighedCase:
    row: Comparison
    share: float  # Of the step's time in the baseline.

    def change(self, bound: str = "ratio") -> float:
        """Return what the case adds to the step's time, as a share of that time."""
        return self.share * (float(getattr(self.row, bound) or self.row.ratio or 1) - 1)


@dataclass(frozen=True)
class ModelStep:
    baseline_us: float  # The sum of each case's time and count.
    cases: list[WeighedCase]
    left_out: int  # Traced cases that were not timed on both sides.

    def ratio(self, bound: str = "ratio") -> float:
        """The cases share their processes, so their intervals are added as if they erred alike."""
        return 1 + sum(case.change(bound) for case in self.cases)

    def confirmed(self) -> "ModelStep":
        moved = [case for case in self.cases if case.row.verdict in CHANGED]
        return ModelStep(self.baseline_us, moved, self.left_out)

    def by_operator(self) -> list[tuple[str, "ModelStep"]]:
        """Split the step by operator, beginning with the one that does most to move it."""
        cases = defaultdict(list)
        for case in self.cases:
            cases[case.row.op].append(case)
        parts = [(op, ModelStep(self.baseline_us, own, 0)) for op, own in cases.items()]
        return sorted(parts, key=lambda part: part[1].ratio(), reverse=self.ratio() >= 1)


def weigh(rows: Sequence[Comparison], calls: Mapping[str, int]) -> ModelStep | None:
    """Weigh the rows by each case's `calls`. A step runs in one mode: the first that was timed."""
    traced = [row.of_its_work() for row in rows if row.case_id in calls]
    traced = [row for row in traced if row.mode == traced[0].mode]
    times_us = [(row, calls[row.case_id] * row.baseline_us) for row in traced if row.baseline_us]
    total_us = sum(time_us for _, time_us in times_us)
    cases = [WeighedCase(row, time_us / total_us) for row, time_us in times_us]
    return ModelStep(total_us, cases, len(traced) - len(cases)) if cases else None
