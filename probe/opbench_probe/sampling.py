"""Warms a case up, sizes its blocks and leads into them, all by measurement."""

from __future__ import annotations

import math
import resource
import time
from collections.abc import Callable
from typing import NamedTuple

from opbench_probe.timers import Block

Run = Callable[[int], Block]  # Times so many calls.

# Warm-up ends once this many blocks in a row were no faster, by this factor, than the best.
_STEADY_BLOCKS = 2
_FASTER = 0.95
# A call that is slower than this has amortised whatever it had to set up.
_WARM_UP_LIMIT_NS = 20e6
# Page faults matter only if they are more, and more frequent, than this. Some cases fault on
# every call, so the wait for them to end has limits.
_FEW_FAULTS = 16
_NS_PER_FAULT = 100_000
_MOST_FAULTING_BLOCKS = 20
_FAULTING_LIMIT_NS = 2e9
_MOST_CALLS = 5000  # Bounds the restoring around a call that reads as nearly free.

# Ten calls win back the caches from the probe that ran last, and outlast its OpenMP threads,
# which spin for about 9 ms. Slower calls need fewer: the lead-in is bounded in time too.
_LEAD_CALLS = 10
_LEAD_NS_ONE_THREAD = 0.5e6
_LEAD_NS_THREADS = 10e6

# A neighbour's time slice adds the same to both sides, and would make any ratio read as 1. A block
# that is longer than a slice cannot escape that, and is not tried again.
_MOST_TRIES = 3
_TIME_SLICE_NS = 3e6


class Warm(NamedTuple):
    warmup_calls: int
    call_ns: float


def _page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def warm_up(run: Run, block_ns: float, page_faults: Callable[[], int] = _page_faults) -> Warm:
    """Run growing blocks until they fill `block_ns` and have stopped getting faster."""
    calls, made, spent_ns, best_ns, steady = 1, 0, 0.0, math.inf, 0
    faulting_ns: list[float] = []
    while steady < _STEADY_BLOCKS and spent_ns < max(_WARM_UP_LIMIT_NS, 10 * block_ns):
        faults = page_faults()
        block = run(calls)
        faults = page_faults() - faults
        time_ns = max(block.time_ns, block.launch_ns or 0, 1)
        made += calls
        # The first calls each put their result in a fresh part of the heap. They are all alike
        # slow, fifty times too slow in a virtual machine, and would pass for steady.
        patient = len(faulting_ns) < _MOST_FAULTING_BLOCKS and sum(faulting_ns) < _FAULTING_LIMIT_NS
        if patient and faults > max(_FEW_FAULTS, time_ns / _NS_PER_FAULT):
            faulting_ns.append(time_ns)
            steady = 0
            continue
        spent_ns += time_ns
        faster = time_ns / calls < _FASTER * best_ns
        best_ns = min(best_ns, time_ns / calls)
        full = calls_per_block(best_ns, block_ns)
        steady = 0 if faster or 2 * calls <= full else steady + 1
        calls = min(10 * calls, full)
    return Warm(made, best_ns)


def _preemptions() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw


def undisturbed(run: Run, calls: int, preemptions: Callable[[], int] = _preemptions) -> Block:
    """A block, timed again if another process took the core in the midst of it."""
    for _ in range(_MOST_TRIES):
        before, started_ns = preemptions(), time.thread_time_ns()
        block = run(calls)
        if preemptions() == before or time.thread_time_ns() - started_ns > _TIME_SLICE_NS:
            break
    return block


def calls_per_block(call_ns: float, block_ns: float) -> int:
    return max(1, min(round(block_ns / call_ns), _MOST_CALLS))


def lead_calls(call_ns: float, threads: int) -> int:
    limit_ns = _LEAD_NS_ONE_THREAD if threads == 1 else _LEAD_NS_THREADS
    if call_ns > 10 * limit_ns:
        return 0
    return min(_LEAD_CALLS, math.ceil(limit_ns / call_ns))
