"""On an accelerator, joins the verdicts on a case's kernels and on their launches. Pure."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from opbench_tasks.base.verdicts import COMPARED, Verdict
from opbench_tasks.base.wording import percent
from opbench_tasks.compare.comparison import Comparison

_WIDEST_PERCENT = 25
_LEAST_MARGIN = 1.02
_ORDER = Verdict.SLOWER, Verdict.INCONCLUSIVE, Verdict.FASTER, Verdict.SAME
_TOLD = re.compile(rf"(kernel|launch) time is ({'|'.join(COMPARED)}) \(([-+][\d.]+)%\)")


class Part(NamedTuple):
    verdict: Verdict
    ratio: float


def launch_threshold(threshold_percent: float, kernel_us: float, launch_us: float) -> float:
    """A launch that hides behind a long kernel must move by more, to matter as much."""
    wider = min(threshold_percent * kernel_us / launch_us, _WIDEST_PERCENT)
    return max(threshold_percent, wider)


def joined(kernel: Comparison | None, launch: Comparison) -> Comparison:
    """Return the row of the part that says most. Its reason tells both."""
    parts = {"kernel": kernel, "launch": launch} if kernel else {"launch": launch}
    rows = [row for row in parts.values() if row]
    row = min(rows, key=lambda row: (_ORDER.index(row.verdict), not row.is_suspect))
    told = [
        f"{name} time is {own.verdict} ({percent(own.ratio or 1)})"
        for name, own in parts.items()
        if own
    ]
    told += [] if kernel else ["it launches no kernel"]
    return replace(row, reason="; ".join(filter(None, [row.reason, ", ".join(told)])))


def parts_of(reason: str | None) -> dict[str, Part]:
    """Read the verdicts on "kernel" and "launch" from a reason, where the store has them."""
    found = _TOLD.findall(reason or "")
    return {name: Part(Verdict(said), 1 + float(change) / 100) for name, said, change in found}


def what_is_slower(reason: str | None) -> list[str]:
    return [name for name, part in parts_of(reason).items() if part.verdict == Verdict.SLOWER]


def of_the_kernel(
    reason: str | None, ratio: float, low: float, high: float
) -> tuple[float, float, float]:
    """Return a row's ratio and interval; or, if those are its launch's, its kernel's.

    Only the reason has that ratio then. It gets the launch's margin, and no narrow one.
    """
    parts = parts_of(reason)
    if len(parts) < 2 or abs(parts["launch"].ratio - ratio) >= abs(parts["kernel"].ratio - ratio):
        return ratio, low, high
    own, margin = max(parts["kernel"].ratio, 0.005), max((high / low) ** 0.5, _LEAST_MARGIN)
    return own, own / margin, own * margin


def for_a_mean(rows: Iterable[Comparison]) -> Iterator[Comparison]:
    """Yield the rows whose ratios belong in one mean: of a call's time, with the same output."""
    for row in (row for row in rows if not row.output_change):
        if row.ratio and row.ratio_low and row.ratio_high and row.device != "cpu":
            ratio, low, high = of_the_kernel(row.reason, row.ratio, row.ratio_low, row.ratio_high)
            yield replace(row, ratio=ratio, ratio_low=low, ratio_high=high)
        else:
            yield row
