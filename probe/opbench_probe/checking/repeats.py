"""Detects a call that is fast only because it caches the result for its most recent inputs."""

from __future__ import annotations

import statistics
import time

from opbench_probe.checking.instance import Instance
from opbench_probe.runtime.devices import backend_of
from opbench_probe.runtime.profiling import profiled
from opbench_probe.runtime.workload import Call

MOST_GAIN = 2
_TURNS = 7
_TURNS_WITH_THE_SAME_OPERATORS = 24
_LEAST_SAVED_NS = 5000
_BEYOND_DOUBT = 8  # A smaller speed-up counts only if the repeated call runs fewer operators.


def gain_from_repeats(instance: Instance, number: int, device: str) -> float:
    """Return how many times as fast the call is when input `number` is the same as last time.

    The input is changed by scaling it, which does not upset the CPU's branch prediction. If the
    repeated call runs as many operators as the first, the times are the only evidence. Their median
    is then used instead of their minimum: on a busy machine nearly every call is delayed, and one
    that was not would look like a cache hit.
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
    for turn in range(1, _TURNS_WITH_THE_SAME_OPERATORS + 1):
        for own in times_ns:
            own.append(instance.after_a_change(number, 1 - turn / 32, time_ns))
        repeated_ns = min(times_ns[1]) if turn <= _TURNS else statistics.median_low(times_ns[1])
        gain = min(times_ns[0]) / (repeated_ns + _LEAST_SAVED_NS)
        if gain < MOST_GAIN and turn > 1:  # The first turn alone is not trusted: it may be noise.
            return gain
        if turn == _TURNS:
            first, second = (instance.after_a_change(number, 0.125, operators) for _ in range(2))
            if first > second:
                return gain
    return gain if gain > _BEYOND_DOUBT else 1
