"""Decides which times a case has in a run, what each is called, and how it is rounded. Pure.

The summary, the posts, the dashboard and `opbench history` all take their times from here, so
they show the same figure. That figure is the one in `<store>/results/`. A comparison times the
case again, and contributes only its ratio.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from opbench_tasks.base.verdicts import DECIDED
from opbench_tasks.base.wording import interval, microseconds, percent
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.metrics import Metric

Row = Mapping[str, Any]


class TimeKind(StrEnum):
    """The value is the word that stands before the figure."""

    CALL = ""  # A whole call on the CPU needs no word.
    KERNEL = "kernel"
    LAUNCH = "launch"
    # The host has waited for the device, so the two could not be timed apart.
    KERNEL_WITH_LAUNCH = "kernel with launch"
    MEAN = "mean"


# What `median_us` holds on an accelerator. Any other timer has synchronised with the device.
_KIND_BY_TIMER: dict[str | None, TimeKind] = {
    "graph": TimeKind.KERNEL,
    "events": TimeKind.KERNEL,
    "launch": TimeKind.LAUNCH,
}
ABOUT_ACCELERATORS = (
    "On an accelerator, a kernel's time is the device's and a launch's is the host's. "
    "Levels and overall figures follow the kernel, or the launch of a case that has no kernel"
)


@dataclass(frozen=True)
class Times:
    """The times of one case in one run."""

    kind: TimeKind  # What `median_us` is the time of.
    median_us: float
    launch_us: float | None

    @property
    def by_kind(self) -> dict[TimeKind, float]:
        launch = {TimeKind.LAUNCH: self.launch_us} if self.launch_us else {}
        return {self.kind: self.median_us} | launch

    @property
    def has_kernel(self) -> bool:
        return self.kind in (TimeKind.KERNEL, TimeKind.KERNEL_WITH_LAUNCH)

    @property
    def total_us(self) -> float:
        """The time of a call with its launch included. This is what compares with the CPU's."""
        return self.median_us + ((self.launch_us or 0) if self.kind == TimeKind.KERNEL else 0)

    def __str__(self) -> str:
        parts = [named(kind, time_in_words(time_us)) for kind, time_us in self.by_kind.items()]
        return ", ".join([*parts, "no kernel"] if self.kind == TimeKind.LAUNCH else parts)


@dataclass(frozen=True)
class TimeChange:
    """How one of a case's times compares with that of its baseline."""

    kind: TimeKind
    now_us: float
    ratio: float
    ratio_low: float | None
    ratio_high: float | None

    @property
    def before_us(self) -> float:
        """The baseline's time at the speed that the machine had when `now_us` was measured."""
        return self.now_us / self.ratio


def kind_of_median(device: str, timer: str | None) -> TimeKind:
    if device == "cpu":
        return TimeKind.CALL
    return _KIND_BY_TIMER.get(timer, TimeKind.KERNEL_WITH_LAUNCH)


def times_of(row: Row) -> Times | None:
    """Return the times of a result, a finding or an alert's case, or None if it was not timed."""
    if not (median_us := row.get("median_us")):
        return None
    kind = kind_of_median(row["device"], row.get("timer"))
    # A case with no kernel has its launch stored twice. Its verdicts follow `median_us`.
    return Times(kind, median_us, median_us if kind == TimeKind.LAUNCH else row.get("launch_us"))


def time_fields(row: Row) -> dict[str, float | None]:
    """Return `kernel_us` and `launch_us`, for JSON and CSV."""
    by_kind = times.by_kind if (times := times_of(row)) else {}
    return {"kernel_us": by_kind.get(TimeKind.KERNEL), "launch_us": by_kind.get(TimeKind.LAUNCH)}


def kind_of_metric(metric: Metric | None, row: Row) -> TimeKind:
    """Say which of the row's times a ratio is about. A ratio from history has no metric."""
    if metric == Metric.MEAN:
        return TimeKind.MEAN
    if row["device"] == "cpu":
        return TimeKind.CALL
    if metric == Metric.LAUNCH:
        return TimeKind.LAUNCH
    is_timed = row.get("timer") or row.get("median_us")
    return kind_of_median(row["device"], row.get("timer")) if is_timed else TimeKind.KERNEL


def changes_of(row: Row) -> list[TimeChange]:
    """List the change of each time that the row has compared. A launch comes after its kernel.

    A row of `opbench compare` has no stored result, so it keeps its comparison's own times.
    """
    if not row["ratio"]:
        return []
    shown = Metric.TYPICAL, Metric.KERNEL, Metric.LAUNCH, row["metric"]
    by_kind = {kind_of_metric(m.metric, row): vars(m) for m in row["metrics"] if m.metric in shown}
    compared: dict[TimeKind, Row] = {**by_kind, kind_of_metric(row["metric"], row): row}
    stored_us = times.by_kind if (times := times_of(row)) else {}
    changes = []
    for kind in (kind for kind in TimeKind if kind in compared):
        own = compared[kind]
        now_us = stored_us.get(kind) or own.get("candidate_us")
        now_us = now_us or (by_kind[kind]["candidate_us"] if kind in by_kind else None)
        if now_us and own["ratio"]:
            ends = own["ratio_low"], own["ratio_high"]
            changes.append(TimeChange(kind, now_us, own["ratio"], *ends))
    return sorted(changes, key=lambda change: change.kind == TimeKind.LAUNCH)


def change_cells(row: Row) -> list[str]:
    """Return a table's four cells: the times before and now, their changes and the intervals."""
    changes, times = changes_of(row), times_of(row)
    now = [str(times)] if times else []
    now += [
        named(change.kind, time_in_words(change.now_us))
        for change in changes
        if not times or change.kind not in times.by_kind
    ]
    return [
        _joined(changes, [time_in_words(change.before_us) for change in changes]),
        ", ".join(now),
        _joined(changes, [percent(change.ratio) for change in changes]),
        _joined(changes, [interval(change.ratio_low, change.ratio_high) for change in changes]),
    ]


def change_in_words(row: Comparison) -> str:
    """Describe a comparison that belongs to no run, such as a step of a bisection."""
    if not (row.ratio and row.baseline_us and row.candidate_us):
        return f"{row.verdict}: {row.reason}"
    times = f"{microseconds(row.baseline_us)} before, {microseconds(row.candidate_us)} after"
    times = named(kind_of_metric(row.metric, vars(row)), times)
    within = f" ({interval(row.ratio_low, row.ratio_high)})" if row.ratio_low else ""
    effects = filter(None, [row.output_change, row.memory_change])
    notes = [row.reason] if row.reason and row.verdict in DECIDED else []
    return "; ".join([*effects, f"{times}, {percent(row.ratio)}{within}", *notes])


def named(kind: TimeKind, figure: str) -> str:
    return f"{kind} {figure}" if kind and figure else figure


def time_in_words(time_us: float) -> str:
    return microseconds(float(rounded_us(time_us)))


def rounded_us(times_us: ArrayLike) -> NDArray[np.float64]:
    """Round times to the digits that are shown: three, or all that precede the decimal point.

    The dashboard's history is kept in single precision, so every time is rounded from that.
    """
    single_us = np.asarray(times_us, np.float32).astype(np.float64)
    scale = 10 ** np.maximum(0, 2 - np.floor(np.log10(single_us)))
    return np.asarray(np.rint(single_us * scale) / scale)


def _joined(changes: Sequence[TimeChange], figures: Sequence[str]) -> str:
    pairs = zip(changes, figures, strict=True)
    return ", ".join(named(change.kind, figure) for change, figure in pairs if figure)
