"""Counts where the time of a measurement goes, by side and by stage."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

Seconds = dict[str, dict[str, float]]  # By side, then by stage.

_counts: list[Seconds] = []
_ends_s: dict[tuple[str, str], float] = {}


@contextmanager
def counting_stages() -> Iterator[Seconds]:
    """Where a side's processes work side by side, that time counts once."""
    _counts.append(defaultdict(lambda: defaultdict(float)))
    try:
        yield _counts[-1]
    finally:
        _counts.pop()


def count_stage(side: str, stage: str, started_s: float) -> None:
    """Count a request that has just been answered."""
    if _counts:
        started_s = max(started_s, _ends_s.get((side, stage), 0))
        ended_s = _ends_s[side, stage] = time.monotonic()
        _counts[-1][side][stage] += ended_s - started_s
