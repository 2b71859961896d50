"""Finds a call that is fast only because it remembers its last inputs and their result."""

from __future__ import annotations

import time

from opbench_probe.checking.instance import Instance
from opbench_probe.devices import backend_of
from opbench_probe.profiling import profiled
from opbench_probe.workload import Call

MOST_GAIN = 2
_TURNS = 7
_LEAST_SAVED_NS = 5000
_BEYOND_DOUBT = 8  # A smaller gain counts only if the repeated call runs fewer operators.


def gain_from_repeats(instance: Instance, number: int, device: str) -> float:
    """Return how many times as fast a call is if that input is as it was in the last call.

    The input is scaled, which keeps the branches that the processor has learnt.
    """
    synchronize = getattr(backend_of(device), "synchronize", lambda: None)

    def time_ns(call: Call) -> int:
        synchronize()
        started_ns = time.perf_counter_ns()
        call()
        synchronize()
        return time.perf_counter_ns() - started_ns

    def operators(call: Call) -> int:
        return len(profiled(call, device, with_peak=False).operators)

    times_ns: tuple[list[int], list[int]] = [], []
    for turn in range(1, _TURNS + 1):
        for own in times_ns:
            own.append(instance.after_a_change(number, 1 - turn / 16, time_ns))
        if (gain := min(times_ns[0]) / (min(times_ns[1]) + _LEAST_SAVED_NS)) < MOST_GAIN:
            return gain
    first, second = (instance.after_a_change(number, 0.5, operators) for _ in range(2))
    return gain if first > second or gain > _BEYOND_DOUBT else 1
