"""A fixed piece of work without torch, whose time shows how fast the machine is just now."""

from __future__ import annotations

from time import perf_counter_ns

_NUMBERS = [(n * 7919) % 1009 for n in range(100)]


def control_ns() -> int:
    """Like torch's dispatch, it branches, calls and allocates a lot. The best of three, warm."""
    times = []
    for _ in range(3):
        start = perf_counter_ns()
        sorted({str(number): (number, abs(number)) for number in _NUMBERS}.items())
        times.append(perf_counter_ns() - start)
    return min(times)
