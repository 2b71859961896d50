"""Measures this machine's peak bandwidth and FLOP rate, and the overhead of calling an operator."""

from __future__ import annotations

import functools
import math
from contextlib import nullcontext
from typing import NamedTuple

import torch

from opbench_probe.runtime.tf32 import products_in_tf32
from opbench_probe.runtime.workload import Call, Workload
from opbench_probe.timing.timer_choice import block_size, timer_for

# The range of sizes for the copy that measures memory bandwidth. A smaller copy would be mostly
# call overhead. A larger one would give the same rate, since this size already exceeds every cache.
_FEWEST_BYTES, _MOST_BYTES = 1 << 18, 1 << 29
_INNER_CALL = 0.4  # The cost of a call from inside an operator, relative to one from Python.
_BLOCK_NS, _DEVICE_BLOCK_NS, _MOST_BLOCKS, _ENOUGH_NS = 2e5, 1e6, 8, 20e6


class Method(NamedTuple):
    """How the cases are timed. The limits are timed the same way, or a case might beat them."""

    device: str = "cpu"
    graphs: bool = False
    flush: bool = False


def gb_per_s(method: Method, threads: int, bytes_moved: int) -> float:
    """Return the best bandwidth that this machine reaches on about `bytes_moved` of data.

    The size decides which cache holds the data. It is rounded by up to a fifth, so that similar
    cases share one measurement.
    """
    size = min(max(bytes_moved, _FEWEST_BYTES), _MOST_BYTES)
    return _gb_per_s(method, threads, int(2 ** (round(2 * math.log2(size)) / 2)))


@functools.cache
def _gb_per_s(method: Method, threads: int, size: int) -> float:
    whole = torch.ones(2, size // 128 * 16, dtype=torch.float32, device=method.device)
    calls: list[Call] = [functools.partial(whole[0].copy_, whole[1]), whole.zero_, whole.sum]
    return 4 * whole.numel() / min(_best_ns(call, method) for call in calls)


@functools.cache
def gflop_per_s(method: Method, threads: int, dtype: torch.dtype, tf32: bool = False) -> float:
    """Return the GFLOP/s that this machine reaches in a large matrix product of that dtype."""
    if not dtype.is_floating_point or dtype.itemsize == 1:
        dtype = torch.float64 if dtype == torch.complex128 else torch.float32
    size = 128 * round(4 * threads ** (1 / 3)) if method.device == "cpu" else 4096
    matrix = torch.ones(size, size, dtype=dtype, device=method.device)
    with products_in_tf32() if tf32 else nullcontext():
        return 2 * size**3 / _best_ns(functools.partial(torch.mm, matrix, matrix), method)


def overhead_us(operators: int, backward: bool) -> float:
    """Estimate the host's time for a call that runs this many operators on tiny tensors.

    With `backward`, the time to start the autograd engine is included.
    """
    calls_ns = _call_ns() * (1 + _INNER_CALL * (operators - 1))
    return (calls_ns + (_engine_ns() if backward else 0)) / 1e3


@functools.cache
def _call_ns() -> float:
    one = torch.ones(1, device="cpu")
    return _best_ns(functools.partial(torch.add, one, one), Method())


@functools.cache
def _engine_ns() -> float:
    one, leaf = torch.ones(1, device="cpu"), torch.ones(1, device="cpu", requires_grad=True)
    with torch.enable_grad():
        backward = functools.partial(torch.autograd.grad, leaf.clone(), leaf, one, True)
    return _best_ns(backward, Method())


def _best_ns(call: Call, method: Method) -> float:
    timer, work = timer_for(*method), Workload(call, None, method.device, "")
    block_ns = _BLOCK_NS if method.device == "cpu" else _DEVICE_BLOCK_NS
    calls, times_ns = block_size(timer, work, block_ns).calls, list[float]()
    while len(times_ns) < _MOST_BLOCKS and sum(times_ns) < _ENOUGH_NS:
        times_ns.append(timer(work, calls).time_ns)
    return min(times_ns) / calls
