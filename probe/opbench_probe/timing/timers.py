"""Times a block of calls by the host's clock."""

from __future__ import annotations

import functools
from itertools import repeat
from time import perf_counter_ns
from typing import NamedTuple, Protocol

from opbench_probe.runtime.workload import Workload
from opbench_probe.timing.waiting import own_wait_ns

_MOST_RESTORING = 10  # A block is cut short if its restoring takes so many times its calls.


class Block(NamedTuple):
    time_ns: float
    launch_ns: float | None = None  # The host's share, where the device's is timed apart.
    waited_ns: float = 0  # For a core that other work had taken.
    whole_ns: float = 0  # With what the block leaves out, if that counts for its size.


class Timer(Protocol):
    name: str

    def __call__(self, work: Workload, calls: int) -> Block: ...


class HostTimer:
    """The host's clock, less the time spent without a core."""

    name = "host"

    def __call__(self, work: Workload, calls: int) -> Block:
        call, restore, clocked = work.call, work.restore, work.clocked
        total, whole_ns = 0.0, 0
        if restore and calls == 1:  # A wait within the restoring is then none of the call's.
            began = perf_counter_ns()
            restore()
            restore, whole_ns = None, (perf_counter_ns() - began) // _MOST_RESTORING
        waited_ns = -own_wait_ns()
        if clocked:
            start = perf_counter_ns()
            spans = [clocked() for _ in repeat(None, calls)]
            whole_ns = perf_counter_ns() - start
            # They are a tenth of the block, so one interrupt would weigh ten times as much.
            kept = sorted(spans)[: calls - calls // 5]
            total = sum(kept) * calls / len(kept)
        elif restore:
            # Reading the clock takes a twentieth of a small call, so one reading is taken off.
            total, began = -calls * _clock_reading_ns(), perf_counter_ns()
            for _ in repeat(None, calls):
                restore()
                start = perf_counter_ns()
                call()
                total += perf_counter_ns() - start
            whole_ns = (perf_counter_ns() - began) // _MOST_RESTORING
        else:
            total = self._span(work, calls)
        waited_ns += own_wait_ns()
        waited_ns = max(waited_ns, 0)
        # Where only parts of the block are timed, the wait may have lain between them.
        if calls == 1 or not (clocked or restore):
            total -= waited_ns if waited_ns < total else 0
        return Block(max(total, 1), None, waited_ns, whole_ns)

    def _span(self, work: Workload, calls: int) -> int:
        call = work.call
        if work.loop:
            call, calls = functools.partial(work.loop, calls), 1
        start = perf_counter_ns()
        for _ in repeat(None, calls):
            call()
        return perf_counter_ns() - start


def _clock_reading_ns() -> int:
    """Return the least of a few, since an interrupt within one would cancel a whole block."""
    return min(-perf_counter_ns() + perf_counter_ns() for _ in range(5))
