"""The benchmarks that `opbench check-gpu` runs.

Run as a module, this file times the same kernels with torch's profiler or Triton, for comparison.
"""

from __future__ import annotations

import functools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

import opbench_probe.functions.decorator as opbench
from opbench_probe.runtime.workload import Call
from opbench_suite._base import ACCELERATORS

KERNELS: dict[str, Callable[[torch.Tensor], object]] = {
    "add": lambda x: x + x,
    "exp": torch.exp,
    "sum": lambda x: x.sum(1),
    "softmax": lambda x: x.softmax(1),
    "copy": lambda x: x.t().contiguous(),
    "mm": lambda x: x[:, :256] @ x[:256],
}
# Each kernel then takes at least tens of microseconds, and its data exceeds the L2 cache.
_SIDE = 6144
_LAUNCH_NS = 400e3
_PLANTED, _PLANTED_IN_A_LAUNCH = (1.03, 1.2) if "PLANTED" in os.environ else (1, 1)
_PROFILED_CALLS = 9


@opbench.benchmark(name=[*KERNELS], device=ACCELERATORS)
def kernel(name: str, device: str) -> Call:
    return functools.partial(KERNELS[name], torch.rand(_SIDE, _SIDE, device=device))


@opbench.benchmark(device=ACCELERATORS)
def planted_kernel(device: str) -> Call:
    return torch.rand(round(2 * _SIDE * _PLANTED), _SIDE, device=device).neg


@opbench.benchmark(device=ACCELERATORS)
def planted_launch(device: str) -> Call:
    x = torch.rand(8, device=device)

    def call() -> object:
        end_ns, result = time.perf_counter_ns() + _LAUNCH_NS * _PLANTED_IN_A_LAUNCH, x.neg()
        while time.perf_counter_ns() < end_ns:
            pass
        return result

    return call


@opbench.benchmark(rows=[64, 1024], device=ACCELERATORS)
def ranked(rows: int, device: str) -> dict[str, Call]:
    x = torch.rand(rows, 1024, device=device)
    return {
        "reference": lambda: x.neg().neg().neg(),
        "faster": x.neg,
        "slower": lambda: x.neg().neg().neg().neg().neg().neg().neg(),
    }


@opbench.benchmark(device=ACCELERATORS)
def device_assert(device: str) -> Call:
    x, beyond = torch.rand(8, device=device), torch.tensor([8]).to(device)
    return lambda: x.index_select(0, beyond)


@opbench.benchmark(device=ACCELERATORS)
def out_of_memory(device: str) -> Call:
    return lambda: torch.empty(1 << 44, dtype=torch.uint8, device=device)


def _by_tritons_graphs_us(call: Call) -> float:
    from triton import testing

    return 1e3 * float(testing.do_bench_cudagraph(call, return_mode="median"))


def _by_the_profiler_us(call: Call) -> float:
    """Return the median kernel time of a call with a flushed L2 cache, by torch's profiler.

    Short sleep kernels mark where each flush and each call begins.
    """
    l2_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    filler = torch.empty(l2_bytes // 2, dtype=torch.int32, device="cuda")
    call()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for _ in range(_PROFILED_CALLS):
            torch.cuda._sleep(400_000)
            filler.zero_()
            torch.cuda._sleep(10)
            call()
            torch.cuda.synchronize()
    return statistics.median(between_marks_us(profiler.events())[1::2])


def between_marks_us(events: Iterable[Any]) -> list[float]:
    """Return the total time of the kernels that follow each sleep kernel, up to the next."""
    kernels = (event for event in events if event.device_type.name == "CUDA")
    sums_us: list[float] = []
    for kernel in sorted(kernels, key=lambda event: event.time_range.start):
        if "spin" in kernel.name:
            sums_us.append(0)
        elif sums_us:
            sums_us[-1] += kernel.time_range.elapsed_us()
    return sums_us


if __name__ == "__main__":
    _timer = {"profiler": _by_the_profiler_us, "do_bench_cudagraph": _by_tritons_graphs_us}
    _x = torch.rand(_SIDE, _SIDE, device="cuda")
    _times_us = {
        name: _timer[sys.argv[1]](functools.partial(function, _x))
        for name, function in KERNELS.items()
    }
    Path(sys.argv[2]).write_text(json.dumps(_times_us))
