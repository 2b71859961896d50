"""Finds out, by trying a case, which timer sees all of its work and nothing else."""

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
_LEFT_OVER_NS = 30e3  # Far more than synchronisations scatter.
_UNKNOWN_L2_BYTES = 128 << 20


def best_timer(work: Workload, graphs: bool = False) -> str:
    if not (backend := backend_of(work.device)):
        return "host"
    _select(backend, work.device)
    if not _has_events(backend) or _uses_another_stream(backend, work):
        return "synchronize"
    stream = HeldStream(backend, work.device)
    is_held = stream.time_ns(in_turn(work.restore, work.call), "both")[1]
    if not is_held:  # It waits for the device, which no graph can record.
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
    """For plain kernels, which need no trying."""
    backend = backend_of(device)
    name = "graph" if graphs else "events" if backend and _has_events(backend) else "synchronize"
    return timer_named(name, device, flush)


def block_size(timer: Timer, work: Workload, block_ns: float, threads: int = 1) -> BlockSize:
    """Warm the case up under that timer, and size its blocks."""
    if isinstance(timer, EventTimer):
        return timer.block_size(work, block_ns)
    warm = sampling.warm_up(functools.partial(timer, work), block_ns)
    calls = sampling.calls_per_block(warm.call_ns, block_ns)
    lead_calls = sampling.lead_calls(warm.call_ns, threads)
    return BlockSize(calls, lead_calls, warm.call_ns, warm.warmup_calls)


@functools.cache
def leave_default_stream() -> bool:
    """Whether graphs can be used. The default stream cannot be recorded, and backward runs on
    the stream of its forward, so this comes before a case is built."""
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
    with suppress(Exception):  # A back end may have the class, and leave its methods out.
        begin, end = backend.Event(enable_timing=True), backend.Event(enable_timing=True)
        begin.record()
        end.record()
        end.synchronize()
        return bool(begin.query() and begin.elapsed_time(end) >= 0)
    return False


def _uses_another_stream(backend: Any, work: Workload) -> bool:
    """Python's changes of stream are seen. Others show as work that outlasts the current one's."""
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
        return synchronizing_ns() - synchronizing_ns()  # The second finds the device idle.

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
    properties = getattr(backend, "get_device_properties", str)(device)
    l2_bytes = getattr(properties, "L2_cache_size", _UNKNOWN_L2_BYTES)
    return torch.empty(2 * l2_bytes // 4, dtype=torch.int32, device=device).zero_
