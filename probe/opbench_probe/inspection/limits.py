"""The best that this machine does, by measurement: bandwidth, arithmetic and the cost of a call."""

from __future__ import annotations

import functools
import math
from contextlib import nullcontext

import torch

from opbench_probe.inspection.tf32 import products_in_tf32
from opbench_probe.timer_choice import timer_for
from opbench_probe.workload import Call, Workload

# Below the first a copy is mostly its call; beyond the second no cache helps.
_FEWEST_BYTES, _MOST_BYTES = 1 << 18, 1 << 29
_INNER_CALL = 0.4  # A call from within an operator, as a share of one from Python.
_BLOCK_NS, _MOST_BLOCKS, _ENOUGH_NS = 2e5, 8, 20e6


def gb_per_s(device: str, threads: int, bytes_moved: int) -> float:
    """On as much data, to within a fifth, since that decides which cache holds it."""
    size = min(max(bytes_moved, _FEWEST_BYTES), _MOST_BYTES)
    return _gb_per_s(device, threads, int(2 ** (round(2 * math.log2(size)) / 2)))


@functools.cache
def _gb_per_s(device: str, threads: int, size: int) -> float:
    whole = torch.ones(2, size // 128 * 16, dtype=torch.float32, device=device)
    calls: list[Call] = [functools.partial(whole[0].copy_, whole[1]), whole.zero_, whole.sum]
    return 4 * whole.numel() / min(_best_ns(call, device) for call in calls)


@functools.cache
def gflop_per_s(device: str, threads: int, dtype: torch.dtype, tf32: bool = False) -> float:
    """That of a large matrix product."""
    if not dtype.is_floating_point or dtype.itemsize == 1:
        dtype = torch.float64 if dtype == torch.complex128 else torch.float32
    size = 128 * round(4 * threads ** (1 / 3)) if device == "cpu" else 4096
    matrix = torch.ones(size, size, dtype=dtype, device=device)
    with products_in_tf32() if tf32 else nullcontext():
        return 2 * size**3 / _best_ns(functools.partial(torch.mm, matrix, matrix), device)


def overhead_us(operators: int, backward: bool) -> float:
    """About what so many calls would take on the host if their tensors held nothing."""
    return (_call_ns() * (1 + _INNER_CALL * (operators - 1)) + (backward and _engine_ns())) / 1e3


@functools.cache
def _call_ns() -> float:
    one = torch.ones(1, device="cpu")
    return _best_ns(functools.partial(torch.add, one, one), "cpu")


@functools.cache
def _engine_ns() -> float:
    one, leaf = torch.ones(1, device="cpu"), torch.ones(1, device="cpu", requires_grad=True)
    with torch.enable_grad():
        backward = functools.partial(torch.autograd.grad, leaf.clone(), leaf, one, True)
    return _best_ns(backward, "cpu")


def _best_ns(call: Call, device: str) -> float:
    run = functools.partial(timer_for(device), Workload(call, None, device, ""))
    run(1)
    best_ns, spent_ns = run(1).time_ns, 0.0
    for _ in range(_MOST_BLOCKS):
        calls = math.ceil(_BLOCK_NS / best_ns)
        spent_ns += (time_ns := run(calls).time_ns)
        best_ns = min(best_ns, time_ns / calls)
        if spent_ns > _ENOUGH_NS:
            break
    return best_ns
