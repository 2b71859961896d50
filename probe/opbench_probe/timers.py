"""Times a block of calls, in the way that suits the device."""

from __future__ import annotations

from collections.abc import Callable
from itertools import repeat
from time import perf_counter_ns
from typing import Any, NamedTuple, Protocol

import torch

from opbench_probe.workload import Workload


class Block(NamedTuple):
    time_ns: float
    launch_ns: float | None = None  # The host's share, where the device's is timed apart.


class Timer(Protocol):
    name: str

    def __call__(self, work: Workload, calls: int) -> Block: ...


def timer_for(device: str) -> Timer:
    kind = device.partition(":")[0]
    if kind == "cpu":
        return HostTimer()
    backend = getattr(torch, kind)
    if hasattr(backend, "set_device"):
        backend.set_device(torch.device(device).index or 0)
    if kind == "cuda" and torch.version.hip is None:
        return EventTimer(backend)
    return HostTimer(backend.synchronize)


class HostTimer:
    """The host's clock, read once the device (if there is one) has finished."""

    def __init__(self, synchronize: Callable[[], object] | None = None) -> None:
        self.name = "synchronize" if synchronize else "host"
        self._synchronize = synchronize

    def __call__(self, work: Workload, calls: int) -> Block:
        call, restore, synchronize = work.call, work.restore, self._synchronize
        if restore is None:
            return Block(self._span(call, calls))
        if synchronize:
            total = 0
            for _ in repeat(None, calls):
                restore()
                total += self._span(call, 1)
            return Block(total)
        total = 0
        for _ in repeat(None, calls):
            restore()
            before = perf_counter_ns()
            start = perf_counter_ns()
            call()
            # Reading the clock takes a twentieth of a small call, so one reading is taken off.
            total += perf_counter_ns() - start - (start - before)
        return Block(max(total, 1))

    def _span(self, call: Callable[[], object], calls: int) -> int:
        if self._synchronize:
            self._synchronize()
        start = perf_counter_ns()
        for _ in repeat(None, calls):
            call()
        if self._synchronize:
            self._synchronize()
        return perf_counter_ns() - start


class EventTimer:
    """CUDA events around kernels that are already queued, so that no launch gap lies between."""

    name = "events"
    # The stream is held for this many cycles per nanosecond that launching took: twice as long
    # as needed on a 2 GHz card. The floor covers recording the events themselves.
    _CYCLES_PER_NS = 4
    _FLOOR_CYCLES = 200_000

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda

    def __call__(self, work: Workload, calls: int) -> Block:
        self._cuda.synchronize()
        start = perf_counter_ns()
        launch_ns, _ = self._enqueue(work, calls)
        hold_cycles = self._FLOOR_CYCLES + self._CYCLES_PER_NS * (perf_counter_ns() - start)
        self._cuda.synchronize()
        self._cuda._sleep(hold_cycles)
        _, spans = self._enqueue(work, calls)
        self._cuda.synchronize()
        return Block(sum(begin.elapsed_time(end) for begin, end in spans) * 1e6, launch_ns)

    def _enqueue(self, work: Workload, calls: int) -> tuple[int, list[tuple[Any, Any]]]:
        launch_ns, spans = 0, []
        for span_calls in [1] * calls if work.restore else [calls]:
            if work.restore:
                work.restore()
            begin, end = self._cuda.Event(enable_timing=True), self._cuda.Event(enable_timing=True)
            begin.record()
            start = perf_counter_ns()
            for _ in repeat(None, span_calls):
                work.call()
            launch_ns += perf_counter_ns() - start
            end.record()
            spans.append((begin, end))
        return launch_ns, spans
