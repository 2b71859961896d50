"""Operators that make, use or select indices."""

from __future__ import annotations

import torch

import operator_benchmark as op_bench
from opbench_suite._base import DEVICES, Benchmark
from opbench_suite.classic._grids import both_directions, long, short

_FLOAT = [torch.float32]


class IndexAdd(Benchmark):
    def init(self, M: int, N: int, K: int, dim: int, device: str, dtype: torch.dtype) -> None:
        self.set_module_name("index_add_")
        shape = [M, N, K]
        tensor = self.writable(self.rand(*shape, device=device, dtype=dtype))
        # Half of the slices, each once, in no order.
        index = torch.randperm(shape[dim], device=device)[: (shape[dim] + 1) // 2]
        shape[dim] = len(index)
        source = self.rand(*shape, device=device, dtype=dtype)
        self.inputs = {"tensor": tensor, "dim": dim, "index": index, "source": source}

    def forward(
        self, tensor: torch.Tensor, dim: int, index: torch.Tensor, source: torch.Tensor
    ) -> torch.Tensor:
        return tensor.index_add_(dim, index, source)


class Arange(Benchmark):
    def init(self, start: float, end: float, step: float, device: str, dtype: torch.dtype) -> None:
        self.inputs = {"start": start, "end": end, "step": step, "device": device, "dtype": dtype}
        self.set_module_name("arange")

    def forward(
        self, start: float, end: float, step: float, device: str, dtype: torch.dtype
    ) -> torch.Tensor:
        return torch.arange(start, end, step, device=device, dtype=dtype)


class Topk(Benchmark):
    def init(self, shape: list[int], k: int, dim: int, device: str, dtype: torch.dtype) -> None:
        input = self.sole_input(*shape, device=device, dtype=dtype)
        self.inputs = {"input": input, "k": k, "dim": dim}
        self.set_module_name("topk")

    def forward(self, input: torch.Tensor, k: int, dim: int) -> object:
        return torch.topk(input, k, dim)


both_directions(
    short(
        "M N K dim",
        [[8, 32, 1, 0], [256, 512, 1, 1], [512, 512, 1, 2]],
        device=["cpu"],
        dtype=_FLOAT,
    )
    + long(
        M=[1, 128, 1024], N=[2, 256, 512], K=[1, 2, 8], dim=[0, 1, 2], device=DEVICES, dtype=_FLOAT
    ),
    IndexAdd,
)
op_bench.generate_pt_test(
    short("start end step", [[0, 1000, 2.5], [-1024, 2048, 1]], device=DEVICES, dtype=_FLOAT)
    + long(start=[-1024, 8], end=[16, 2048], step=[8, 0.1], device=DEVICES, dtype=_FLOAT),
    Arange,
)
both_directions(
    short("shape k dim", [[(16, 4), 4, 1], [(1 << 20,), 16, 0]], device=DEVICES, dtype=_FLOAT)
    + long(
        shape=[(64, 2), (128,), (1 << 20,)], k=[1, 4, 32], dim=[0], device=DEVICES, dtype=_FLOAT
    ),
    Topk,
)
