"""Chooses a case's timer by trying the case, so that all of its work is timed and nothing else."""

from __future__ import annotations

import functools
from contextlib import suppress
from time import perf_counter_ns
from types import FrameType
from typing import Any

import torch

from opbench_probe.messages.timing import BlockSize
from opbench_probe.resetting.restoring import in_turn
from opbench_probe.runtime.devices import backend_of
from opbench_probe.runtime.workload import Call, Workload, call_watched
from opbench_probe.timing import sampling
from opbench_probe.timing.device_timers import (
    EventTimer,
    HeldStream,
    LaunchTimer,
    SynchronizingTimer,
)
from opbench_probe.timing.timers import HostTimer, Timer

_TRIES = 3
_SURELY_A_KERNEL_NS = 20e3
_EMPTY_CALLS, _EMPTY_CALL_NS = 32, 400  # The shortest kernel takes about a microsecond.
_LEFT_OVER_NS = 30e3  # Far above the variation in the time of a synchronisation.
_UNKNOWN_L2_BYTES = 128 << 20


def best_timer(work: Workload, graphs: bool = False) -> str:
    if not (backend := backend_of(work.device)):
        return "host"
    _select(backend, work.device)
    if not _has_events(backend) or _uses_another_stream(backend, work):
        return "synchronize"
    stream = HeldStream(backend, work.device)
    is_held = stream.time_ns(in_turn(work.restore, work.call), "both")[1]
    if not is_held:  # The call synchronises with the device, which a graph cannot capture.
        return "synchronize"
    work.reset()
    if stream.time_ns(work.call, "call")[0] < _SURELY_A_KERNEL_NS and _is_empty(stream, work):
        return "launch"
    return "graph" if graphs else "events"


def timer_named(name: str, device: str, flush: bool = False) -> Timer:
    if not (backend := backend_of(device)):
        return HostTimer()
    _select(backend, device)
    if name == "launch":
        return LaunchTimer(backend)
    empty_cache = l2_flush(backend, device) if flush else None
    if name == "synchronize":
        return SynchronizingTimer(backend, empty_cache)
    return EventTimer(backend, device, name == "graph", empty_cache)


def timer_for(device: str, graphs: bool = False, flush: bool = False) -> Timer:
    """Return the best timer for ordinary kernels on the device, without trying any case."""
    backend = backend_of(device)
    name = "graph" if graphs else "events" if backend and _has_events(backend) else "synchronize"
    return timer_named(name, device, flush)


def block_size(timer: Timer, work: Workload, block_ns: float, threads: int = 1) -> BlockSize:
    """Warm the case up with the given timer, and choose its calls per block and its lead-in."""
    if isinstance(timer, EventTimer):
        return timer.block_size(work, block_ns)
    warm = sampling.warm_up(functools.partial(timer, work), block_ns)
    calls = sampling.calls_per_block(warm.call_ns, block_ns)
    lead_calls = sampling.lead_calls(warm.call_ns, threads)
    return BlockSize(calls, lead_calls, warm.call_ns, warm.warmup_calls)


@functools.cache
def leave_default_stream() -> bool:
    """Switch to a new CUDA stream, and return whether CUDA graphs can be used.

    The default stream cannot be captured. Backward runs on the stream of its forward, so this must
    be called before the case is built.
    """
    if torch.version.hip is None and torch.cuda.is_available():
        torch.cuda.synchronize()  # A script may have made its inputs already.
        torch.cuda.set_stream(torch.cuda.Stream())
        return True
    return False


def _select(backend: Any, device: str) -> None:
    if hasattr(backend, "set_device"):
        backend.set_device(int(device.partition(":")[2] or 0))


@functools.cache
def _has_events(backend: Any) -> bool:
    with suppress(Exception):  # A back end may define `Event` without implementing it.
        begin, end = backend.Event(enable_timing=True), backend.Event(enable_timing=True)
        begin.record()
        end.record()
        end.synchronize()
        return bool(begin.query() and begin.elapsed_time(end) >= 0)
    return False


def _uses_another_stream(backend: Any, work: Workload) -> bool:
    """Say whether the call runs kernels on a stream other than the current one.

    A profile hook detects stream switches made from Python. A switch in native code shows as work
    that is still running after the current stream has finished.
    """
    switched = []

    def note(frame: FrameType, event: str, called: object) -> None:
        name = getattr(called, "__name__", "") if event == "c_call" else frame.f_code.co_name
        if name.lower().replace("_", "").endswith("setstream"):
            switched.append(name)

    def left_over_ns() -> float:
        work.reset()
        backend.synchronize()
        work.call()
        (end := backend.Event(enable_timing=True)).record()
        end.synchronize()
        return synchronizing_ns() - synchronizing_ns()  # The second call is the idle baseline.

    def synchronizing_ns() -> int:
        start = perf_counter_ns()
        backend.synchronize()
        return perf_counter_ns() - start

    call_watched(work, note)
    return bool(switched) or all(left_over_ns() > _LEFT_OVER_NS for _ in range(_TRIES))


def _is_empty(stream: HeldStream, work: Workload) -> bool:
    def least_ns(*steps: Call) -> float:
        def enqueue() -> None:
            for step in steps * _EMPTY_CALLS:
                step()

        return min(stream.time_ns(enqueue, len(steps))[0] for _ in range(_TRIES))

    return least_ns(work.reset, work.call) - least_ns(work.reset) < _EMPTY_CALLS * _EMPTY_CALL_NS


@functools.cache
def l2_flush(backend: Any, device: str) -> Call:
    properties = getattr(backend, "get_device_properties", lambda _: None)(device)
    l2_bytes = getattr(properties, "L2_cache_size", _UNKNOWN_L2_BYTES)
    return torch.empty(2 * l2_bytes // 4, dtype=torch.int32, device=device).zero_
