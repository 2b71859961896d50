"""Groups the cases that changed by a similar amount, so that one cause is reported once."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opbench_tasks.base.verdicts import CHANGED, Reason
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.errors import errors_for
from opbench_tasks.compare.estimate import Estimate, estimate, generations_of
from opbench_tasks.compare.metrics import Metric

_FEWEST_CASES, _FEWEST_OPS = 5, 3
_ALPHA = 0.001
_LUCKY_LAUNCH = 3  # By chance, one launch's estimate may exceed a shared shift by this factor.
# For each kind of shift: how to compute its size, and the factor by which one case may deviate from
# the group's size. A cost per call varies with the machine's speed at that moment, so it gets a
# wider margin.
_SHIFTS: dict[str, tuple[Callable[[float, float], float], float]] = {
    "per call": (lambda ratio, baseline_us: abs(ratio - 1) * baseline_us, 3),
    "ratio": (lambda ratio, _: abs(math.log(ratio)), 1.5),
}


@dataclass(frozen=True)
class Shift:
    """A change shared by the cases of many operators: a fixed cost per call, or a fixed ratio."""

    kind: str  # A key of _SHIFTS.
    size: float  # In µs, or the log of a ratio.

    def fits(self, row: Comparison) -> bool:
        margin = _SHIFTS[self.kind][1]
        return self.size / margin <= _size(self.kind, row) <= self.size * margin

    def __str__(self) -> str:
        return f"{self.size:.2g} µs" if self.kind == "per call" else f"{math.expm1(self.size):.0%}"


@dataclass(frozen=True)
class Group:
    rows: list[Comparison]
    shift: Shift | None = None  # If None, the rows are grouped because they have the same operator.


def moved_together(rows: Sequence[Comparison]) -> list[Group]:
    """Group rows that all have the same verdict by their likely cause.

    Shifts that many operators share come first, and the remaining rows are grouped by operator.
    """
    groups, left = [], list(rows)
    while group := _shared_launches(left) or _widest_shift(left):
        groups.append(group)
        taken = set(map(id, group.rows))
        left = [row for row in left if id(row) not in taken]
    by_op = defaultdict(list)
    for row in left:
        by_op[row.op].append(row)
    return groups + [Group(own) for own in by_op.values()]


def across_processes(rows: Sequence[Comparison]) -> Estimate | None:
    """Estimate one ratio for all the rows together, or return None if they have no times.

    The rows were timed in the same processes, so their times are averaged per process, and each
    process counts as one sample.
    """
    waves = defaultdict(list)
    for row in rows:
        sides = zip(row.candidate_processes_us, row.baseline_processes_us, strict=True)
        for wave_id, times_us in zip(row.wave_ids, sides, strict=True):
            # A case that was timed with fewer probes ran in different processes.
            waves[wave_id, len(times_us[0])].append(np.log(times_us))
    means = [np.exp(np.mean(logs, axis=0)) for logs in waves.values()]
    bias = max(row.bias_percent or 0 for row in rows) / 100
    errors = replace(errors_for(min(row.baseline_us or 0 for row in rows), 0), bias=bias)
    own, other = [m[0] for m in means], [m[1] for m in means]
    return (
        estimate(own, other, errors, generations_of([one for one, _ in waves])) if means else None
    )


def _shared_launches(rows: list[Comparison]) -> Group | None:
    """Group the launch changes that were confirmed jointly, and any others of a similar size."""
    timed = [row for row in rows if row.verdict in CHANGED and row.metric == Metric.LAUNCH]
    if not (joint := [row for row in timed if row.reason_code == Reason.SHARED_LAUNCH_SHIFT]):
        return None
    shift = Shift("ratio", statistics.median(_size("ratio", row) for row in joint))
    alone = [row for row in timed if row.reason_code != Reason.SHARED_LAUNCH_SHIFT]
    # These probably have the same shift, and passed their own threshold by chance.
    alike = [row for row in alone if _size("ratio", row) <= _LUCKY_LAUNCH * shift.size]
    return Group([*joint, *alike], shift)


def _widest_shift(rows: list[Comparison]) -> Group | None:
    timed = [row for row in rows if row.verdict in CHANGED and row.ratio]
    groups = []
    for kind in _SHIFTS:
        sizes = sorted(_size(kind, row) for row in timed)
        for size in sizes[:: max(1, len(sizes) // 20)]:
            groups.append(Group([r for r in timed if Shift(kind, size).fits(r)], Shift(kind, size)))
    groups = [group for group in groups if len(group.rows) >= _FEWEST_CASES]
    groups = [group for group in groups if len({row.op for row in group.rows}) >= _FEWEST_OPS]
    if not groups:
        return None
    best = max(groups, key=lambda group: (len(group.rows), -_spread(group)))
    joint = across_processes(best.rows)
    if not (best.shift and joint and joint.p_value < _ALPHA):
        return None
    kind = best.shift.kind
    return Group(best.rows, Shift(kind, statistics.median(_size(kind, r) for r in best.rows)))


def _spread(group: Group) -> float:
    assert group.shift
    return float(np.std([math.log(_size(group.shift.kind, row)) for row in group.rows]))


def _size(kind: str, row: Comparison) -> float:
    assert row.ratio and row.baseline_us
    return _SHIFTS[kind][0](row.ratio, row.baseline_us)
