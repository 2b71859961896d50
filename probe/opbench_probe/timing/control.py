"""Times a fixed piece of pure Python, to show how fast the machine is running at the moment."""

from __future__ import annotations

from time import perf_counter_ns

_NUMBERS = [(n * 7919) % 1009 for n in range(100)]


def control_ns() -> int:
    """Return the best of three times of a fixed workload that uses no torch.

    Like torch's dispatcher, the workload consists mostly of branches, calls and allocations.
    """
    times = []
    for _ in range(3):
        start = perf_counter_ns()
        sorted({str(number): (number, abs(number)) for number in _NUMBERS}.items())
        times.append(perf_counter_ns() - start)
    return min(times)
