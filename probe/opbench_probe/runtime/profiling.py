"""Runs a call under torch's profiler, which also sees what happens within an operator."""

from __future__ import annotations

from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import torch

from opbench_probe.runtime.devices import backend_of
from opbench_probe.runtime.workload import Call

# In the caller's own process, Kineto would write to stderr, and attach itself to a card for good.
may_use_kineto = True


class Profile(NamedTuple):
    operators: list[str]  # ATen's, such as "add_": each call, and those that it makes in turn.
    peak_bytes: int | None  # What the device's allocator held, beyond what it held before.
    allocations: list[int]  # The bytes of each.


def profiled(
    call: Call, device: str = "cpu", reset: Call = bool, with_peak: bool = True
) -> Profile:
    """`reset` undoes a call. On an accelerator, the peak takes a call of its own."""
    if backend := backend_of(device):
        return _watched(call, backend, reset, with_peak)
    if may_use_kineto:
        names, changes = _by_kineto(call)
    elif hasattr(torch.autograd, "profiler_legacy") and not torch._C._autograd._profiler_enabled():
        names, changes = _by_the_older_profiler(call)
    else:
        return _watched(call, None, reset, with_peak=False)
    operators = [name.removeprefix("aten::") for name in names if name.startswith("aten::")]
    allocations = [change for change in changes if change > 0]
    return Profile(operators, max(accumulate(changes, initial=0)), allocations)


def _by_kineto(call: Call) -> tuple[list[str], list[int]]:
    """Return the events' names, and the bytes that each allocation or release adds."""
    profiler: Any = torch.autograd.profiler.profile(profile_memory=True)
    with profiler:
        call()
    events = profiler.kineto_results.events()
    names = [event.name() for event in events]
    return names, [
        event.nbytes()
        for event, name in zip(events, names)
        if name == "[memory]" and event.device_type().name == "CPU"
    ]


def _by_the_older_profiler(call: Call) -> tuple[list[str], list[int]]:
    autograd: Any = torch.autograd
    autograd._enable_profiler_legacy(autograd.profiler_legacy.profile(profile_memory=True).config())
    try:
        call()
    finally:
        events = [event for thread in autograd._disable_profiler_legacy() for event in thread]
    names = [event.name() for event in events if event.kind() == "push"]
    return names, [event.cpu_memory_usage() for event in events if event.kind() == "memory_alloc"]


def _watched(call: Call, backend: Any, reset: Call, with_peak: bool) -> Profile:
    """On an accelerator the profiler would stay attached, and slow every later launch."""
    peak_bytes, operators = None, []
    if with_peak and hasattr(backend, "reset_peak_memory_stats"):
        backend.reset_peak_memory_stats()
        before_bytes = backend.memory_allocated()
        call()
        peak_bytes = backend.max_memory_allocated() - before_bytes
        reset()
    with suppress(ImportError):  # Torch 1 has no dispatch modes.
        from torch.utils._python_dispatch import TorchDispatchMode

        class Names(TorchDispatchMode):
            _should_skip_dynamo = classmethod(lambda _: False)

            def __torch_dispatch__(self, f: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
                operators.append(f.overloadpacket.__name__)
                return f(*args, **(kwargs or {}))

        with suppress(RuntimeError), Names():  # type: ignore[no-untyped-call]
            call()
    return Profile(operators, peak_bytes, [])
