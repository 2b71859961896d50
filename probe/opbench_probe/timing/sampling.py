"""Warms a case up, chooses its calls per block and its lead-in, and retries disturbed blocks.

The lead-in is the untimed calls that come just before each timed block.
"""

from __future__ import annotations

import math
import resource
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from opbench_probe.timing.timers import Block
from opbench_probe.timing.waiting import Threads, threads_clocks

Run = Callable[[int], Block]  # Times the given number of calls.

# Warm-up ends once this many blocks in a row were no faster, by this factor, than the best.
_STEADY_BLOCKS = 2
_FASTER = 0.95
_WARM_UP_BLOCKS_IN_ONE = 4
# Warm-up stops after this long, or after ten blocks' time if that is longer. Any set-up cost has
# been paid by then.
_WARM_UP_LIMIT_NS = 20e6
# A block counts as growing the heap only if it adds more pages than this, and adds them more often
# than this. Some cases leak on every call, so the wait for growth to end is limited in blocks and
# in time.
_FEW_FAULTS = 16
_NS_PER_FAULT = 100_000
_MOST_FAULTING_BLOCKS = 20
_FAULTING_LIMIT_NS = 2e9
_MOST_CALLS = 5000  # Limits the time spent restoring inputs for a nearly free call.

# Ten lead-in calls refill the caches after another probe has run, and outlast that probe's OpenMP
# threads, which spin for about 9 ms. Slower calls need fewer, so the lead-in is also limited in
# time.
_LEAD_CALLS = 10
_LEAD_NS_ONE_THREAD = 0.5e6
_LEAD_NS_THREADS = 10e6
_LEAST_LEAD_NS = 0.2e6  # Short calls keep getting faster for about this long.

# The host's timer subtracts the time during which another process had the core. That process has
# also evicted the caches, so a block is retried if it is short enough to fit into one time slice.
_MOST_TRIES = 3
_TIME_SLICE_NS = 3e6
_LEAST_WAIT = 0.01  # A shorter wait, as a share of the block's time, is ignored.
_LEAST_WAIT_OF_THREADS = 0.2  # Higher, since threads wait a little whenever they wake.


class Warm(NamedTuple):
    warmup_calls: int
    call_ns: float


def _resident_pages() -> int:
    """Return the process's resident pages, or its count of page faults where /proc is missing.

    Memory that each call maps and frees again adds no resident pages. Warm-up therefore does not
    wait for those faults to stop, and they count as part of the call's time.
    """
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_bytes().split()[1])
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def warm_up(run: Run, block_ns: float, pages: Callable[[], int] = _resident_pages) -> Warm:
    """Run growing blocks until they fill a quarter of `block_ns` and stop getting faster."""
    calls, made, spent_ns, best_ns, steady = 1, 0, 0.0, math.inf, 0
    faulting_ns: list[float] = []
    held = pages()
    while steady < _STEADY_BLOCKS and spent_ns < max(_WARM_UP_LIMIT_NS, 10 * block_ns):
        block, before = run(calls), held
        faults = (held := pages()) - before
        time_ns = max(block.time_ns, block.whole_ns, 1)
        made += calls
        # While the heap grows, each call puts its result in new pages. Those calls are all equally
        # slow, up to fifty times in a virtual machine, and would be mistaken for a steady state.
        patient = len(faulting_ns) < _MOST_FAULTING_BLOCKS and sum(faulting_ns) < _FAULTING_LIMIT_NS
        if patient and faults > max(_FEW_FAULTS, time_ns / _NS_PER_FAULT):
            faulting_ns.append(time_ns)
            steady = 0
            continue
        spent_ns += time_ns
        # Add the wait back, since too much may have been subtracted from a very short block.
        # A call that seemed to take no time would get endless blocks and lead-ins.
        call_ns = (time_ns + (0 if block.includes_wait else block.waited_ns)) / calls
        faster, best_ns = call_ns < _FASTER * best_ns, min(best_ns, call_ns)
        full = calls_per_block(best_ns, block_ns / _WARM_UP_BLOCKS_IN_ONE)
        steady = 0 if faster or 2 * calls <= full else steady + 1
        # A call this slow finishes warming up during the lead-ins.
        if best_ns > block_ns and not faster:
            break
        calls = min(10 * calls, full)
    return Warm(made, best_ns)


def undisturbed(run: Run, calls: int) -> Block:
    """Time a single-threaded block, and retry it if another process took the core meanwhile.

    If every try is disturbed, the one that waited least is returned.
    """
    tries = []
    for _ in range(_MOST_TRIES):
        tries.append(block := run(calls))
        time_ns = max(block.time_ns, block.whole_ns)
        if block.includes_wait:
            time_ns -= block.waited_ns
        if block.waited_ns < _LEAST_WAIT * time_ns or (calls == 1 and time_ns > _TIME_SLICE_NS):
            break
    return min(reversed(tries), key=lambda block: block.waited_ns)._replace(waited_ns=0)


def undisturbed_threads(
    run: Run, calls: int, clocks: Callable[[], Threads] = threads_clocks
) -> Block:
    """Time a multi-threaded block, and retry it if its threads had to wait for their cores.

    The threads also wait for each other, so the wait cannot be subtracted from the time. The
    returned `waited_ns` is 0 unless every try was disturbed.
    """
    for _ in range(_MOST_TRIES):
        before, block, after = clocks(), run(calls), clocks()
        waited_ns = after.waited_ns - before.waited_ns
        if waited_ns < _LEAST_WAIT_OF_THREADS * max(block.time_ns, block.whole_ns):
            return block._replace(waited_ns=0)
    # If only the main thread ran, the host's timer has already subtracted the wait.
    is_spoilt = block.includes_wait or after.others_active_ns > before.others_active_ns
    return block._replace(waited_ns=waited_ns if is_spoilt else 0)


def calls_per_block(call_ns: float, block_ns: float) -> int:
    return max(1, min(round(block_ns / call_ns), _MOST_CALLS))


def lead_calls(call_ns: float, threads: int) -> int:
    limit_ns = _LEAD_NS_ONE_THREAD if threads == 1 else _LEAD_NS_THREADS
    if call_ns > 10 * limit_ns:
        return 0
    return max(min(_LEAD_CALLS, math.ceil(limit_ns / call_ns)), int(_LEAST_LEAD_NS / call_ns))
