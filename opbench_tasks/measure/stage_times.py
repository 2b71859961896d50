"""Adds up the time that measuring takes, by target and by stage, such as building or timing."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

Seconds = dict[str, dict[str, float]]  # By target name, then by stage.

_counts: list[Seconds] = []
_ends_s: dict[tuple[str, str], float] = {}


@contextmanager
def counting_stages() -> Iterator[Seconds]:
    """Yield a dict that accumulates seconds by target and stage during the `with` block.

    Time in which several processes of one target work on the same stage is counted once.
    """
    _counts.append(defaultdict(lambda: defaultdict(float)))
    try:
        yield _counts[-1]
    finally:
        _counts.pop()


def count_stage(side: str, stage: str, started_s: float) -> None:
    """Add the time from `started_s` until now to the total of this target and stage."""
    if _counts:
        started_s = max(started_s, _ends_s.get((side, stage), 0))
        ended_s = _ends_s[side, stage] = time.monotonic()
        _counts[-1][side][stage] += ended_s - started_s
