"""Finds the operators and allocations of a call, with torch's profiler where that is possible."""

from __future__ import annotations

from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import torch

from opbench_probe.runtime.devices import backend_of
from opbench_probe.runtime.workload import Call

# False while `opbench.rank` or `opbench.time` runs in the user's process, where Kineto would write
# to stderr and stay attached to the GPU.
may_use_kineto = True


class Profile(NamedTuple):
    operators: list[str]  # The name of each ATen call, such as "add_", including nested calls.
    peak_bytes: int | None  # The allocator's peak, less what it held before the call.
    allocations: list[int]  # The size of each allocation, in bytes.


def profiled(
    call: Call, device: str = "cpu", reset: Call = lambda: None, with_peak: bool = True
) -> Profile:
    """Run the call, and return its operators and its use of memory.

    On an accelerator, `with_peak` costs an extra call, after which `reset` must undo its effects.
    """
    if backend := backend_of(device):
        return _without_profiler(call, backend, reset, with_peak)
    if may_use_kineto:
        names, changes = _by_kineto(call)
    elif hasattr(torch.autograd, "profiler_legacy") and not torch._C._autograd._profiler_enabled():
        names, changes = _by_the_older_profiler(call)
    else:
        return _without_profiler(call, None, reset, with_peak=False)
    operators = [name.removeprefix("aten::") for name in names if name.startswith("aten::")]
    allocations = [change for change in changes if change > 0]
    return Profile(operators, max(accumulate(changes, initial=0)), allocations)


def _by_kineto(call: Call) -> tuple[list[str], list[int]]:
    """Return the events' names, and the change in bytes from each allocation or release."""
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


def _without_profiler(call: Call, backend: Any, reset: Call, with_peak: bool) -> Profile:
    """Find the operators with a dispatch mode, and the peak from the allocator's statistics.

    On an accelerator, the profiler would stay attached and slow down every later launch.
    """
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
