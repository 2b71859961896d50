"""Times a block of calls on an accelerator, measuring kernel time and launch time separately."""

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
from opbench_probe.timing.waiting import own_wait_ns

_LEAST_HOLD_NS = 200e3  # Long enough for the host to record the two events.
_MOST_HOLDS = 4
_CYCLES_PER_NS = 2.5  # The clock rate of a fast GPU. A slower GPU just sleeps for longer.
_FILLER_SIDE = 1024
_MOST_CALLS = 256  # Per block. The events around it then add under 1% to the shortest kernel.
# A block is sized by kernel time, but its launches may take at most this many times the target
# duration.
_LAUNCH_BLOCKS = 4
# Per block: the most launches that are timed, and the untimed launches before them.
_MOST_LAUNCHES, _LEAD_LAUNCHES = 24, 3
# A kernel this short is tried in a group of calls, since the events would distort one call's time.
_SHORT_KERNEL_NS, _TRIAL_CALLS = 50e3, 8


class LaunchTimer:
    """Times only the host's side, for calls that run no kernel, such as views."""

    name = "launch"

    def __init__(self, backend: Any) -> None:
        self._backend = backend

    def __call__(self, work: Workload, calls: int) -> Block:
        self._backend.synchronize()
        block = HostTimer()(work, calls)
        self._backend.synchronize()
        return block._replace(launch_ns=block.time_ns)


class SynchronizingTimer:
    """Times calls by the host's clock, between two synchronisations of the whole device."""

    name = "synchronize"

    def __init__(self, backend: Any, flush: Call | None = None) -> None:
        self._backend, self._flush = backend, flush

    def __call__(self, work: Workload, calls: int) -> Block:
        before = [step for step in (work.restore, self._flush) if step]
        spans, span_calls = (calls, 1) if before else (1, calls)
        whole_ns = launch_ns = waited_ns = 0
        for _ in repeat(None, spans):
            _run(before, 1)
            self._backend.synchronize()
            waited_ns -= own_wait_ns()
            start = perf_counter_ns()
            _run([work.call], span_calls)
            launch_ns += perf_counter_ns() - start
            self._backend.synchronize()
            whole_ns += perf_counter_ns() - start
            waited_ns += own_wait_ns()
        return Block(whole_ns, launch_ns, max(waited_ns, 0), includes_wait=True)


class HeldStream:
    """Times kernels with device events, leaving out the idle gaps between their launches.

    The stream is first held up by a sleeping or filler kernel, so that all the kernels are queued
    before the first one starts.
    """

    def __init__(self, backend: Any, device: str) -> None:
        self._backend, self._device = backend, device
        # How long to hold the stream, for each kind of work.
        self._holds_ns: dict[object, float] = {}

    def time_ns(self, enqueue: Call, kind: object) -> tuple[float, bool]:
        """Return the device time of `enqueue`'s kernels, and whether the hold was long enough.

        No hold is long enough if the work synchronises with the device or fills the launch queue.
        `kind` is the key under which the length of the hold is remembered for the next time.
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
    """Times kernels with the device's events, and launches with the host's clock.

    With `graphs`, the whole block is captured in a CUDA graph, and the graph's replay is timed.
    Steps that must precede each call, such as a `flush` of the L2 cache, are timed once with the
    calls and once alone, and the second time is subtracted.
    """

    def __init__(
        self, backend: Any, device: str, graphs: bool = False, flush: Call | None = None
    ) -> None:
        self.name = "graph" if graphs else "events"
        self._backend, self._flush, self._stream = backend, flush, HeldStream(backend, device)
        self._graphs: dict[object, Any] = {}  # Kept together, since they share cuBLAS's workspace.
        self._most_calls = math.inf  # The most calls that fit into the launch queue.

    def block_size(self, work: Workload, block_ns: float) -> BlockSize:
        """Choose the number of calls in a block, from trial calls made without a CUDA graph.

        That way only the final size needs to be captured. The kernels are sized to fill half of
        `block_ns`, since each block runs them twice.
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
            # Replay once untimed, to warm the graph's own output memory.
            if calls > 1 and not self._flush:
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
            graph.replay()  # The first replay uploads the graph to the device.
        return self._graphs[kind]


def _run(steps: list[Call], times: int) -> None:
    for _ in repeat(None, times):
        for step in steps:
            step()


@functools.cache
def _filler(backend: Any, device: str) -> tuple[Call, float]:
    """Return a call whose kernel takes much longer than its launch, and the kernel's time in ns."""
    side = _FILLER_SIDE
    while True:
        matrix = torch.ones(side, side, dtype=torch.float32, device=device)
        call = functools.partial(torch.mm, matrix, matrix)
        call()
        whole_ns, launch_ns, *_ = SynchronizingTimer(backend)(Workload(call, None, device, ""), 8)
        if whole_ns > 4 * (launch_ns or 0) or side >= 4 * _FILLER_SIDE:
            return call, max(whole_ns - (launch_ns or 0), whole_ns / 4) / 8
        side *= 2
