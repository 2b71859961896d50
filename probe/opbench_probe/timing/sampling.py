"""Warms a case up, sizes its blocks and leads into them, all by measurement."""

from __future__ import annotations

import math
import resource
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from opbench_probe.timing.timers import Block
from opbench_probe.timing.waiting import Threads, threads_clocks

Run = Callable[[int], Block]  # Times so many calls.

# Warm-up ends once this many blocks in a row were no faster, by this factor, than the best.
_STEADY_BLOCKS = 2
_FASTER = 0.95
_WARM_UP_BLOCKS_IN_ONE = 4
# A call that is slower than this has amortised whatever it had to set up.
_WARM_UP_LIMIT_NS = 20e6
# The heap's growth matters only if its new pages are more, and more frequent, than this. Some
# cases leak on every call, so the wait for it to end has limits.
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
_LEAST_LEAD_NS = 0.2e6  # Small calls go on getting faster for so long.

# A neighbour's time slice is taken off a block's time. It has also emptied the caches, so a block
# that is short enough to escape the next one is tried again.
_MOST_TRIES = 3
_TIME_SLICE_NS = 3e6
_LEAST_WAIT = 0.01  # Of a block's time.
_LEAST_WAIT_OF_THREADS = 0.2  # They wait a little whenever they wake.


class Warm(NamedTuple):
    warmup_calls: int
    call_ns: float


def _resident_pages() -> int:
    """A large block that is mapped afresh for each call adds none, and its faults are timed."""
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_bytes().split()[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def warm_up(run: Run, block_ns: float, pages: Callable[[], int] = _resident_pages) -> Warm:
    """Run growing blocks until they fill a part of `block_ns` and have stopped getting faster."""
    calls, made, spent_ns, best_ns, steady = 1, 0, 0.0, math.inf, 0
    faulting_ns: list[float] = []
    held = pages()
    while steady < _STEADY_BLOCKS and spent_ns < max(_WARM_UP_LIMIT_NS, 10 * block_ns):
        block, before = run(calls), held
        faults = (held := pages()) - before
        time_ns = max(block.time_ns, block.whole_ns, 1)
        made += calls
        # The first calls each put their result in a fresh part of the heap. They are all alike
        # slow, fifty times too slow in a virtual machine, and would pass for steady.
        patient = len(faulting_ns) < _MOST_FAULTING_BLOCKS and sum(faulting_ns) < _FAULTING_LIMIT_NS
        if patient and faults > max(_FEW_FAULTS, time_ns / _NS_PER_FAULT):
            faulting_ns.append(time_ns)
            steady = 0
            continue
        spent_ns += time_ns
        # A wait that lay outside the calls may have been taken off them. A call that reads as free
        # would get blocks and lead-ins that never end.
        call_ns = (time_ns + block.waited_ns) / calls
        faster, best_ns = call_ns < _FASTER * best_ns, min(best_ns, call_ns)
        full = calls_per_block(best_ns, block_ns / _WARM_UP_BLOCKS_IN_ONE)
        steady = 0 if faster or 2 * calls <= full else steady + 1
        if best_ns > block_ns and not faster:  # The lead-ins will warm so slow a call further.
            break
        calls = min(10 * calls, full)
    return Warm(made, best_ns)


def undisturbed(run: Run, calls: int) -> Block:
    """Time a block on one thread, whatever other work shares its core."""
    for _ in range(_MOST_TRIES):
        block = run(calls)
        time_ns = max(block.time_ns, block.whole_ns)
        if block.waited_ns < _LEAST_WAIT * time_ns or (calls == 1 and time_ns > _TIME_SLICE_NS):
            break
    return block._replace(waited_ns=0)


def undisturbed_threads(
    run: Run, calls: int, clocks: Callable[[], Threads] = threads_clocks
) -> Block:
    """Time a block on several threads. They wait for each other, so no wait can be taken off.

    Its `waited_ns` is 0 unless it was disturbed on every try.
    """
    for _ in range(_MOST_TRIES):
        before, block, after = clocks(), run(calls), clocks()
        waited_ns = after.waited_ns - before.waited_ns
        if waited_ns < _LEAST_WAIT_OF_THREADS * max(block.time_ns, block.whole_ns):
            return block._replace(waited_ns=0)
    # If the main thread has worked alone, its timer has taken the wait off.
    were_used = after.others_active_ns > before.others_active_ns
    return block._replace(waited_ns=waited_ns if were_used else 0)


def calls_per_block(call_ns: float, block_ns: float) -> int:
    return max(1, min(round(block_ns / call_ns), _MOST_CALLS))


def lead_calls(call_ns: float, threads: int) -> int:
    limit_ns = _LEAD_NS_ONE_THREAD if threads == 1 else _LEAD_NS_THREADS
    if call_ns > 10 * limit_ns:
        return 0
    return max(min(_LEAD_CALLS, math.ceil(limit_ns / call_ns)), int(_LEAST_LEAD_NS / call_ns))
