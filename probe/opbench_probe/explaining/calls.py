"""Profiles a case's ATen operators with their self times, its CUDA kernels and Python calls."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from opbench_probe.base.protocol import OUTSIDE, PATH_MARK
from opbench_probe.messages.explaining import CallProfile, Tally
from opbench_probe.runtime.devices import backend_of
from opbench_probe.runtime.workload import Workload, call_watched

# Starting the profiler empties glibc's cache of seven small blocks. Until the cache is full again,
# the memory of freed tensors is not reused, and a call spends most of its time on page faults. So
# some calls are made before the measured ones.
_LEAD_CALLS, _LONGEST_LEAD_S = 8, 0.2
_CALL, _NOTHING = "the call", "the profiler's own cost"


def profile_calls(work: Workload, calls: int) -> CallProfile:
    profiler = _profiled(work, calls, shapes=False)
    return tally(profiler.events() if isinstance(profiler, profile) else profiler.function_events)


def export_trace(work: Workload, calls: int) -> str:
    profiler = _profiled(work, calls, shapes=True)
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(str(file := Path(folder, "trace.json")))
        return file.read_text(encoding="utf-8", errors="replace")


def _profiled(work: Workload, calls: int, shapes: bool) -> Any:
    profiler: Any = torch.autograd.profiler.profile(record_shapes=shapes, use_kineto=True)
    if work.device.startswith("cuda"):
        # Only CUDA uses `torch.profiler`, which takes a second to import torch's compiler.
        activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA]
        profiler = profile(activities=activities, record_shapes=shapes)
    with profiler:
        deadline = time.monotonic() + _LONGEST_LEAD_S
        for _ in range(_LEAD_CALLS if work.device == "cpu" else 0):
            if time.monotonic() < deadline:
                work.reset()
                work.call()
        for _ in range(calls + 1):
            work.reset()
            with record_function(_NOTHING):
                pass
            with record_function(_CALL):
                work.call()
        if backend := backend_of(work.device):
            backend.synchronize()
    return profiler


def tally(events: Sequence[Any]) -> CallProfile:
    """Reduce profiler events to each operator's and kernel's median count and time per call.

    The first call is left out, because it includes the profiler's start-up.
    """
    on_host = [event for event in events if event.device_type.name == "CPU"]
    own_us = statistics.median(e.self_cpu_time_total for e in on_host if e.name == _NOTHING)
    spans = [event.time_range for event in on_host if event.name == _CALL][1:]
    tree: list[list[tuple[str, float]]] = []
    kernels = []
    for span in spans:
        # Select by time, not by parent: autograd runs a GPU's backward on another thread.
        within = [e for e in on_host if span.start <= e.time_range.start < span.end]
        tree.append(
            [(_path(e), e.self_cpu_time_total - (own_us if e.name == _CALL else 0)) for e in within]
        )
        kernels.append([(kernel.name, kernel.duration) for e in within for kernel in e.kernels])
    return CallProfile(_typical(tree), _typical(kernels))


def python_calls(work: Workload) -> dict[str, int]:
    counts: Counter[str] = Counter()

    def note(frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            counts[f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"] += 1

    call_watched(work, note)
    return counts


def _path(event: Any) -> str:
    names = []
    while event is not None and event.name != _CALL:
        names.append(event.name)
        event = event.cpu_parent
    return PATH_MARK.join(reversed(names)) or OUTSIDE


def _typical(calls: list[list[tuple[str, float]]]) -> Tally:
    times_us: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in calls])
    for number, events in enumerate(calls):
        for name, time_us in events:
            times_us[name][number].append(time_us)
    return {
        name: [statistics.median_low(map(len, own)), max(statistics.median(map(sum, own)), 0)]
        for name, own in times_us.items()
    }
