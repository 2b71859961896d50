"""Times a block of calls, in the way that suits the device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from itertools import repeat
from time import perf_counter_ns
from typing import Any, NamedTuple, Protocol

import torch

from opbench_probe.failures import Uncapturable
from opbench_probe.waiting import own_wait_ns
from opbench_probe.workload import Call, Workload


class Block(NamedTuple):
    time_ns: float
    launch_ns: float | None = None  # The host's share, where the device's is timed apart.
    waited_ns: float = 0  # For a core that other work had taken.
    whole_ns: float = 0  # With what a clocked call leaves out.


class Timer(Protocol):
    name: str

    def __call__(self, work: Workload, calls: int) -> Block: ...


def timer_for(device: str, graphs: bool = False, flush: bool = False) -> Timer:
    kind = device.partition(":")[0]
    if kind == "cpu":
        return HostTimer()
    backend = getattr(torch, kind)
    if hasattr(backend, "set_device"):
        backend.set_device(torch.device(device).index or 0)
    if kind == "cuda" and torch.version.hip is None:
        return EventTimer(backend, graphs, _l2_flush(device) if flush else None)
    return HostTimer(backend.synchronize)


class HostTimer:
    """The host's clock, read once any device has finished, less the time spent without a core."""

    def __init__(self, synchronize: Callable[[], object] | None = None) -> None:
        self.name = "synchronize" if synchronize else "host"
        self._synchronize = synchronize

    def __call__(self, work: Workload, calls: int) -> Block:
        call, restore, clocked = work.call, work.restore, work.clocked
        if restore and self._synchronize:
            total = 0.0
            for _ in repeat(None, calls):
                restore()
                total += self._span(work, 1)
            return Block(total)
        if restore and calls == 1:  # A wait within the restoring is then none of the call's.
            restore()
            restore = None
        total, whole_ns, waited_ns = 0.0, 0, -own_wait_ns()
        if clocked:
            start = perf_counter_ns()
            spans = [clocked() for _ in repeat(None, calls)]
            whole_ns = perf_counter_ns() - start
            # They are a tenth of the block, so one interrupt would weigh ten times as much.
            kept = sorted(spans)[: calls - calls // 5]
            total = sum(kept) * calls / len(kept)
        elif restore:
            for _ in repeat(None, calls):
                restore()
                before = perf_counter_ns()
                start = perf_counter_ns()
                call()
                # Reading the clock takes a twentieth of a small call, so one reading is taken off.
                total += perf_counter_ns() - start - (start - before)
        else:
            total = self._span(work, calls)
        waited_ns += own_wait_ns()
        waited_ns = 0 if self._synchronize else max(waited_ns, 0)  # A device works on meanwhile.
        # Where only parts of the block are timed, the wait may have lain between them.
        if calls == 1 or not (clocked or restore):
            total -= waited_ns if waited_ns < total else 0
        return Block(max(total, 1), None, waited_ns, whole_ns)

    def _span(self, work: Workload, calls: int) -> int:
        call = work.call
        if work.loop:
            call, calls = functools.partial(work.loop, calls), 1
        if self._synchronize:
            self._synchronize()
        start = perf_counter_ns()
        for _ in repeat(None, calls):
            call()
        if self._synchronize:
            self._synchronize()
        return perf_counter_ns() - start


class EventTimer:
    """CUDA events around kernels that are already queued, so that no launch gap lies between.

    With `graphs`, the kernels are those of a CUDA graph of the whole block. `flush` empties the L2
    cache before each call.
    """

    # The stream is held for this many cycles per nanosecond that launching took: twice as long
    # as needed on a 2 GHz card. The floor covers recording the events themselves.
    _CYCLES_PER_NS = 4
    _FLOOR_CYCLES = 200_000

    def __init__(self, cuda: Any, graphs: bool = False, flush: Call | None = None) -> None:
        self.name = "graph" if graphs else "events"
        self._cuda, self._flush = cuda, flush
        self._graphs: dict[int, Any] = {}  # By number of calls. They share cuBLAS's workspace.

    def __call__(self, work: Workload, calls: int) -> Block:
        before = [step for step in (work.restore, self._flush) if step]
        spans, span_calls = (calls, 1) if before else (1, calls)

        def launch() -> None:
            for _ in repeat(None, span_calls):
                work.call()

        self._cuda.synchronize()
        start = perf_counter_ns()
        launch_ns, _ = self._enqueue(before, launch, spans)
        hold_cycles = self._FLOOR_CYCLES + self._CYCLES_PER_NS * (perf_counter_ns() - start)
        self._cuda.synchronize()
        timed = self._graph(launch, span_calls).replay if self.name == "graph" else launch
        self._cuda._sleep(hold_cycles)
        _, events = self._enqueue(before, timed, spans)
        self._cuda.synchronize()
        return Block(max(sum(a.elapsed_time(b) for a, b in events) * 1e6, 1), launch_ns)

    def _enqueue(self, before: list[Call], launch: Call, spans: int) -> tuple[int, list[Any]]:
        launch_ns, events = 0, []
        for _ in repeat(None, spans):
            for step in before:
                step()
            begin, end = self._cuda.Event(enable_timing=True), self._cuda.Event(enable_timing=True)
            begin.record()
            start = perf_counter_ns()
            launch()
            launch_ns += perf_counter_ns() - start
            end.record()
            events.append((begin, end))
        return launch_ns, events

    def _graph(self, launch: Call, calls: int) -> Any:
        if calls not in self._graphs:
            graph = self._graphs[calls] = self._cuda.CUDAGraph()
            try:
                with self._cuda.graph(graph, stream=self._cuda.current_stream()):
                    launch()
            except Exception as error:
                raise Uncapturable(str(error)) from error
            graph.replay()  # The first one uploads it.
            self._cuda.synchronize()
        return self._graphs[calls]


@functools.cache
def leave_default_stream() -> bool:
    """Whether graphs can be used. The default stream cannot be recorded, and backward runs on
    the stream of its forward, so this comes before a case is built."""
    if torch.version.hip is None and torch.cuda.is_available():
        torch.cuda.set_stream(torch.cuda.Stream())
        return True
    return False


def _l2_flush(device: str) -> Call:
    l2_bytes = getattr(torch.cuda.get_device_properties(device), "L2_cache_size", 128 << 20)
    return torch.empty(2 * l2_bytes // 4, dtype=torch.int32, device=device).zero_
