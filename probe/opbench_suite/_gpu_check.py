"""The cases of `opbench check-gpu`. Run as a module, it times its kernels with Triton's timers."""

from __future__ import annotations

import functools
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

import opbench_probe.functions.decorator as opbench
from opbench_probe.workload import Call
from opbench_suite._base import ACCELERATORS

KERNELS: dict[str, Callable[[torch.Tensor], object]] = {
    "add": lambda x: x + x,
    "exp": torch.exp,
    "sum": lambda x: x.sum(1),
    "softmax": lambda x: x.softmax(1),
    "copy": lambda x: x.t().contiguous(),
    "mm": lambda x: x[:, :256] @ x[:256],
}
_SIDE = 6144  # Each kernel then takes tens of microseconds or more, and none fits the L2 cache.
_LAUNCH_NS = 400e3
_PLANTED = 1.03 if "PLANTED" in os.environ else 1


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
        end_ns, result = time.perf_counter_ns() + _LAUNCH_NS * _PLANTED, x.neg()
        while time.perf_counter_ns() < end_ns:
            pass
        return result

    return call


@opbench.benchmark(device=ACCELERATORS)
def device_assert(device: str) -> Call:
    x, beyond = torch.rand(8, device=device), torch.tensor([8]).to(device)
    return lambda: x.index_select(0, beyond)


@opbench.benchmark(device=ACCELERATORS)
def out_of_memory(device: str) -> Call:
    return lambda: torch.empty(1 << 44, dtype=torch.uint8, device=device)


if __name__ == "__main__":
    from triton import testing

    _timer, _x = getattr(testing, sys.argv[1]), torch.rand(_SIDE, _SIDE, device="cuda")
    _times_us = {
        name: 1e3 * _timer(functools.partial(function, _x), return_mode="median")
        for name, function in KERNELS.items()
    }
    Path(sys.argv[2]).write_text(json.dumps(_times_us))
