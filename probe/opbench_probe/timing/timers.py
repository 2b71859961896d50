"""Times a block of calls by the host's clock."""

from __future__ import annotations

import functools
from itertools import repeat
from time import perf_counter_ns
from typing import NamedTuple, Protocol

from opbench_probe.runtime.workload import Workload
from opbench_probe.timing.waiting import own_wait_ns

# A block gets fewer calls if restoring its inputs would take more than this many times its target
# duration.
_MOST_RESTORING = 10


class Block(NamedTuple):
    time_ns: float
    launch_ns: float | None = None  # The launch time, if kernels are timed separately.
    waited_ns: float = 0  # Time spent waiting for a core that another process was using.
    # The duration with untimed steps included, if that is needed to size the block.
    whole_ns: float = 0
    # Whether `time_ns` still contains `waited_ns`. It does for a call that synchronises with a
    # device, whose kernels go on running during the wait.
    includes_wait: bool = False


class Timer(Protocol):
    name: str

    def __call__(self, work: Workload, calls: int) -> Block: ...


class HostTimer:
    """Times calls by the host's clock, and subtracts the time spent waiting for a core."""

    name = "host"

    def __call__(self, work: Workload, calls: int) -> Block:
        call, restore, clocked = work.call, work.restore, work.clocked
        total, whole_ns = 0.0, 0
        # Restore before the wait is read, so that a wait during restoring is not charged to the
        # call.
        if restore and calls == 1:
            began = perf_counter_ns()
            restore()
            restore, whole_ns = None, (perf_counter_ns() - began) // _MOST_RESTORING
        opened_ns = perf_counter_ns()
        waited_ns = -own_wait_ns()
        if clocked:
            start = perf_counter_ns()
            spans = [clocked() for _ in repeat(None, calls)]
            whole_ns = perf_counter_ns() - start
            # The spans cover only about a tenth of the block, so one interrupt would weigh ten
            # times as much as usual. Drop the slowest fifth.
            kept = sorted(spans)[: calls - calls // 5]
            total = sum(kept) * calls / len(kept)
        elif restore:
            # Reading the clock costs a twentieth of a small call, so subtract one reading per call.
            total, began = -calls * _clock_reading_ns(), perf_counter_ns()
            for _ in repeat(None, calls):
                restore()
                start = perf_counter_ns()
                call()
                total += perf_counter_ns() - start
            whole_ns = (perf_counter_ns() - began) // _MOST_RESTORING
        else:
            total = self._span(work, calls)
        waited_ns = max(waited_ns + own_wait_ns(), 0)
        # The wait may have fallen outside the calls: between them, or while it was being read,
        # which is a system call and so a likely moment to lose the core. All that is certain is
        # that the calls took no longer than the time for which the process had its core.
        if (had_core_ns := perf_counter_ns() - opened_ns - waited_ns) > 0:
            total = min(total, had_core_ns)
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
    """Return the cost of one clock reading.

    It is the least of five tries, since one interrupted try could outweigh a whole block.
    """
    return min(-perf_counter_ns() + perf_counter_ns() for _ in range(5))
