"""Changes the settings of the caller's process for timing, and restores them afterwards."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from opbench_probe.resetting.switches import Switches
from opbench_probe.runtime import placement, profiling
from opbench_probe.runtime.devices import started_back_ends
from opbench_probe.runtime.seeding import preserved_generators


@contextmanager
def borrowed_process(threads: int) -> Iterator[Switches]:
    """Within the block, use `threads` threads. Afterwards, restore torch's global state.

    That covers its settings, its random generators, and the current device and stream.
    """
    with ExitStack() as stack:
        stack.enter_context(preserved_generators(started_back_ends()))
        stack.callback(torch.clear_autocast_cache)
        for backend in started_back_ends():
            if hasattr(backend, "current_device") and hasattr(backend, "set_device"):
                stack.callback(backend.set_device, backend.current_device())
            if hasattr(backend, "current_stream") and hasattr(backend, "set_stream"):
                stack.callback(backend.set_stream, backend.current_stream())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(setattr, placement, "current", placement.current)
        stack.callback(setattr, profiling, "may_use_kineto", profiling.may_use_kineto)
        profiling.may_use_kineto = False
        torch.set_num_threads(threads)
        placement.current = placement.Placement(threads, [])
        # Running backward on autograd's worker thread would add about 10% to its launch time.
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.callback((switches := Switches()).put_back)
        yield switches


@contextmanager
def without_collections() -> Iterator[None]:
    """Turn off garbage collection within the block, so that no collection is timed."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
        else:
            gc.disable()
