"""Takes a case's output, and finds out how much of it is the same on every call."""

from __future__ import annotations

import base64
import contextlib
import ctypes
import functools
import math
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from opbench_probe.messages.inspecting import Facts, OutputSummary
from opbench_probe.protocol import CHECKSUM_TOLERANCE
from opbench_probe.tensors import describe_inputs, tensors_in
from opbench_probe.workload import Call, Workload

_MOST_VALUES = 1 << 24  # Of one output. A larger one is sampled.
_INPUT_VALUES = 32
_PERIOD = 1009  # A prime, so that it lines up with no tensor's rows.
_M_PERTURB = -6
_FILLERS = (0x00, 0x7E)  # For fresh memory. The second is huge, or NaN, in every dtype.


class Outputs:
    def __init__(self, work: Workload) -> None:
        self._work = work
        self._takes: list[list[OutputSummary]] = []
        self._inputs: list[list[float]] = []
        self._values: list[torch.Tensor] = []

    def take(self, call: Call) -> object:
        work = self._work
        if work.rewind:
            work.rewind()
        work.reset()
        for seed in work.seeds:  # With ones, the gradient of softmax would be all zeros.
            if seed.layout == torch.strided:
                seed.copy_(weights_for(seed.numel()).view(seed.shape))
        held = tensors_in(work.benchmark)
        self._inputs = [flattened(tensor, _INPUT_VALUES).tolist() for tensor in held]
        with _fresh_memory(_FILLERS[len(self._takes)]):
            result = call()
        if isinstance(result, (bool, int, float)):
            tensors = [torch.tensor(result, device="cpu")]
        else:  # One that returns nothing has its inputs to show.
            tensors = tensors_in(result) or (held if work.restore else [])
        self._values = [flattened(tensor, _MOST_VALUES) for tensor in tensors]
        known = {output.crc: output for take in self._takes for output in take}
        self._takes.append([_summary(*pair, known) for pair in zip(tensors, self._values)])
        return result

    def describe(self, facts: Facts) -> None:
        while len(self._takes) < len(_FILLERS):
            self.take(self._work.call)
        unique = getattr(self._work.benchmark, "opbench_check_values", True)
        first, second = self._takes
        if len(first) == len(second):
            facts.inputs = self._inputs
            facts.outputs = [
                replace(
                    one,
                    form=one.form if one.form == two.form else None,
                    nans=min(one.nans, two.nans),
                    varies=self._work.random or not (unique and _alike(one, two)),
                )
                for two, one in zip(first, second)
            ]

    def values(self, number: int) -> str:
        return base64.b64encode(_raw(self._values[number])).decode()


def flattened(tensor: torch.Tensor, most: int) -> torch.Tensor:
    """Its values in their logical order, on the host, in a dtype that NumPy has."""
    flat = tensor.detach()
    if flat.is_quantized:
        flat = flat.int_repr()
    elif flat.layout == torch.sparse_coo:
        flat = flat.coalesce().values()
    elif getattr(flat, "is_nested", False) or "sparse" in str(flat.layout):
        flat = flat.values()
    elif flat.layout != torch.strided:
        flat = flat.to_dense()
    if flat.is_complex():
        flat = torch.view_as_real(flat.resolve_conj())
    if flat.numel() > most:
        flat = flat.take(torch.arange(most, device=flat.device) * (flat.numel() // most))
    if flat.dtype not in (torch.float64, torch.int64):
        flat = flat.float() if flat.is_floating_point() else flat.long()
    return flat.cpu().resolve_neg().contiguous().view(-1)


def _summary(
    tensor: torch.Tensor, values: torch.Tensor, known: dict[int, OutputSummary]
) -> OutputSummary:
    form, crc = describe_inputs([tensor]), zlib.crc32(_raw(values))
    wire = str(values.dtype).removeprefix("torch.")
    if crc in known:
        return replace(known[crc], form=form, wire=wire)
    sizes = values.double().abs().nan_to_num_(0, 0, 0)
    checksum = float(sizes.mul_(weights_for(len(values))).sum())
    return OutputSummary(form, wire, crc, int(values.isnan().sum()), checksum)


def _alike(one: OutputSummary, two: OutputSummary) -> bool:
    close = math.isclose(one.checksum, two.checksum, rel_tol=CHECKSUM_TOLERANCE)
    return close and (one.form, one.nans) == (two.form, two.nans)


def _raw(values: torch.Tensor) -> Any:
    return (ctypes.c_char * (len(values) * values.element_size())).from_address(values.data_ptr())


def weights_for(count: int) -> torch.Tensor:
    """In [0.5, 1.5), in no order, and the same in every build: no generator is asked."""
    return _period().repeat(count // _PERIOD + 1)[:count]


@functools.cache
def _period() -> torch.Tensor:
    weights = [0.5 + n**3 % _PERIOD / _PERIOD for n in range(_PERIOD)]
    return torch.tensor(weights, dtype=torch.float32, device="cpu")


@contextlib.contextmanager
def _fresh_memory(filler: int) -> Iterator[None]:
    """Has glibc fill what it hands out, which shows the outputs that a kernel leaves unwritten."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
    mallopt(_M_PERTURB, filler ^ 0xFF)
    try:
        yield
    finally:
        mallopt(_M_PERTURB, 0)
