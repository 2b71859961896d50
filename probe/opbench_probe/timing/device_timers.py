"""Times a block of calls on an accelerator: its kernels, and apart from them their launches."""

from __future__ import annotations

import functools
import math
from itertools import repeat
from time import perf_counter_ns
from typing import Any

import torch

from opbench_probe.messages.timing import BlockSize
from opbench_probe.runtime.failures import Uncapturable
from opbench_probe.runtime.workload import Call, Workload
from opbench_probe.timing.sampling import undisturbed
from opbench_probe.timing.timers import Block, HostTimer

_LEAST_HOLD_NS = 200e3  # It covers recording the events themselves.
_MOST_HOLDS = 4
_CYCLES_PER_NS = 2.5  # Of a fast card. A slower one is held for longer.
_FILLER_SIDE = 1024
_MOST_CALLS = 256  # Of a block. The events around it then add under 1% to the shortest kernel.
_LAUNCH_BLOCKS = 4  # The device's time sizes a block, unless its launches would fill so many.
_MOST_LAUNCHES, _LEAD_LAUNCHES = 24, 3  # That are timed in a block, and that lead into those.
_SHORT_KERNEL_NS, _TRIAL_CALLS = 50e3, 8  # The events would distort the time of one such call.


class LaunchTimer:
    """For calls that give the device nothing to do, such as views."""

    name = "launch"

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def __call__(self, work: Workload, calls: int) -> Block:
        self._backend.synchronize()
        block = HostTimer()(work, calls)
        self._backend.synchronize()
        return block._replace(launch_ns=block.time_ns)


class SynchronizingTimer:
    """The host's clock between two synchronisations, which wait for every stream."""

    name = "synchronize"

    def __init__(self, backend: Any, flush: Call | None = None) -> None:
        self._backend, self._flush = backend, flush

    def __call__(self, work: Workload, calls: int) -> Block:
        before = [step for step in (work.restore, self._flush) if step]
        spans, span_calls = (calls, 1) if before else (1, calls)
        whole_ns = launch_ns = 0
        for _ in repeat(None, spans):
            _run(before, 1)
            self._backend.synchronize()
            start = perf_counter_ns()
            _run([work.call], span_calls)
            launch_ns += perf_counter_ns() - start
            self._backend.synchronize()
            whole_ns += perf_counter_ns() - start
        return Block(whole_ns, launch_ns)


class HeldStream:
    """Events around kernels that are all queued before the first starts, so that no gap counts."""

    def __init__(self, backend: Any, device: str) -> None:
        self._backend, self._device = backend, device
        self._holds_ns: dict[object, float] = {}  # By the kind of work: what was needed last.

    def time_ns(self, enqueue: Call, kind: object) -> tuple[float, bool]:
        """Return the device's time, and whether the stream was held until all had been queued.

        It is not if the work waits for the device, or fills the queue of launches.
        """
        backend, is_held = self._backend, False
        for _ in range(_MOST_HOLDS):
            begin, end = backend.Event(enable_timing=True), backend.Event(enable_timing=True)
            hold_ns = self._holds_ns.get(kind, _LEAST_HOLD_NS)
            backend.synchronize()
            self._hold(hold_ns)
            start = perf_counter_ns()
            begin.record()
            enqueue()
            end.record()
            is_held, taken_ns = not begin.query(), perf_counter_ns() - start
            backend.synchronize()
            needed_ns = _LEAST_HOLD_NS + 2 * taken_ns
            self._holds_ns[kind] = max(needed_ns, hold_ns * (0.9 if is_held else 2))
            if is_held:
                break
        else:
            del self._holds_ns[kind]
        return begin.elapsed_time(end) * 1e6, is_held

    def _hold(self, hold_ns: float) -> None:
        if hasattr(self._backend, "_sleep"):
            self._backend._sleep(int(_CYCLES_PER_NS * hold_ns))
        else:
            filler, filler_ns = _filler(self._backend, self._device)
            _run([filler], math.ceil(hold_ns / filler_ns))


class EventTimer:
    """Kernels by the device's events, and launches by the host's clock.

    With `graphs`, the kernels are those of a CUDA graph of the whole block. What must come before
    each call, such as a `flush` of the L2 cache, is timed with the calls, and then alone.
    """

    def __init__(
        self, backend: Any, device: str, graphs: bool = False, flush: Call | None = None
    ) -> None:
        self.name = "graph" if graphs else "events"
        self._backend, self._flush, self._stream = backend, flush, HeldStream(backend, device)
        self._graphs: dict[object, Any] = {}  # They share cuBLAS's workspace.
        self._most_calls = math.inf  # That the queue of launches takes.

    def block_size(self, work: Workload, block_ns: float) -> BlockSize:
        """Size a block without a graph, so that only one need be recorded.

        Its kernels fill half of `block_ns`, since a block runs them twice.
        """
        steps, made = [*self._steps_before(work), work.call], 0
        for calls in 1, _TRIAL_CALLS:
            started_ns = perf_counter_ns()
            _run(steps, calls)
            launch_ns = max(1, perf_counter_ns() - started_ns) / calls
            enqueue = functools.partial(_run, steps, calls)
            call_ns = max(1, self._stream.time_ns(enqueue, (len(steps), calls))[0]) / calls
            made += 2 * calls
            if call_ns > _SHORT_KERNEL_NS:
                break
        fitting = min(block_ns / 2 / call_ns, _LAUNCH_BLOCKS * block_ns / launch_ns, _MOST_CALLS)
        return BlockSize(max(1, round(fitting)), 0, call_ns, made)

    def __call__(self, work: Workload, calls: int) -> Block:
        launch_ns, before = self._launch_ns(work, calls), self._steps_before(work)
        whole_ns = self._device_ns([*before, work.call], calls)
        own_ns = whole_ns - (self._device_ns(before, calls) if before else 0)
        return Block(max(own_ns, whole_ns / 100, 1), launch_ns * calls, whole_ns=whole_ns)

    def _steps_before(self, work: Workload) -> list[Call]:
        return [step for step in (work.restore, self._flush) if step]

    def _launch_ns(self, work: Workload, calls: int) -> float:
        def time_launches(launches: int) -> Block:
            self._backend.synchronize()
            if calls > 1:  # The first launches after a wait are slow.
                _run([work.reset, work.call], _LEAD_LAUNCHES)
            return HostTimer()(work, launches)

        launches = min(calls, _MOST_LAUNCHES)
        return undisturbed(time_launches, launches).time_ns / launches

    def _device_ns(self, steps: list[Call], calls: int) -> float:
        kind, enqueue = (len(steps), calls), functools.partial(_run, steps, calls)
        if self.name == "graph":
            graph = self._graph(enqueue, kind)
            if calls > 1 and not self._flush:  # Its results have memory of their own to warm.
                graph.replay()
            return self._stream.time_ns(graph.replay, kind)[0]
        if calls <= self._most_calls:
            time_ns, is_held = self._stream.time_ns(enqueue, kind)
            if is_held or calls == 1:
                return time_ns
            self._most_calls = calls - 1
        return self._device_ns(steps, calls // 2) + self._device_ns(steps, calls - calls // 2)

    def _graph(self, enqueue: Call, kind: object) -> Any:
        if kind not in self._graphs:
            graph = self._graphs[kind] = self._backend.CUDAGraph()
            self._backend.synchronize()
            try:
                graph.capture_begin()  # `torch.cuda.graph` would empty the allocator's cache first.
                try:
                    enqueue()
                finally:
                    graph.capture_end()
            except Exception as error:
                raise Uncapturable(str(error)) from error
            graph.replay()  # The first one uploads it.
        return self._graphs[kind]


def _run(steps: list[Call], times: int) -> None:
    for _ in repeat(None, times):
        for step in steps:
            step()


@functools.cache
def _filler(backend: Any, device: str) -> tuple[Call, float]:
    """Return a call that keeps the device busy for much longer than the host, and its time."""
    side = _FILLER_SIDE
    while True:
        matrix = torch.ones(side, side, dtype=torch.float32, device=device)
        call = functools.partial(torch.mm, matrix, matrix)
        call()
        whole_ns, launch_ns, *_ = SynchronizingTimer(backend)(Workload(call, None, device, ""), 8)
        if whole_ns > 4 * (launch_ns or 0) or side >= 4 * _FILLER_SIDE:
            return call, max(whole_ns - (launch_ns or 0), whole_ns / 4) / 8
        side *= 2
