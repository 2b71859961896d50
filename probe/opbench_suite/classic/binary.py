"""Elementwise operators of two tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from opbench_suite._base import DEVICES, Benchmark
from opbench_suite.classic._grids import Configs, both_directions, long, operators, short


class Add(Benchmark):
    def init(self, M: int, N: int, K: int, device: str) -> None:
        self.inputs = {name: self.rand(M, N, K, device=device) for name in ("one", "two")}
        self.set_module_name("add")

    def forward(self, one: torch.Tensor, two: torch.Tensor) -> torch.Tensor:
        return torch.add(one, two)


class Binary(Benchmark):
    def init(
        self,
        M: int,
        N: int,
        K: int,
        device: str,
        dtype_one: torch.dtype,
        dtype_two: torch.dtype,
        op_func: Callable[..., object],
    ) -> None:
        self.inputs = {
            "one": self.writable(self._operand((M, N, K), dtype_one, device)),
            "two": self._operand((M, N, K), dtype_two, device),
        }
        self.op_func = op_func

    def forward(self, one: torch.Tensor, two: torch.Tensor) -> object:
        return self.op_func(one, two)

    def _operand(self, shape: tuple[int, ...], dtype: torch.dtype, device: str) -> torch.Tensor:
        operand = torch.empty(shape, dtype=dtype, device=device)
        if dtype == torch.bool:
            return operand.random_(2)
        if dtype.is_floating_point:  # Away from 0, since it may be a divisor.
            return operand.uniform_(1, 2).requires_grad_(self.auto_set())
        return operand.random_(1, 10)


def _configs(*dtypes: torch.dtype) -> Configs:
    configs: Configs = []
    for dtype in dtypes:
        axes: dict[str, Any] = {"device": DEVICES, "dtype_one": [dtype], "dtype_two": [dtype]}
        configs += short("M N K", [[1, 1, 1], [64, 64, 64], [64, 64, 128]], **axes)
        configs += long(M=[8, 128], N=[32, 64], K=[256, 512], **axes)
    return configs


both_directions(
    short("M N K", [[64, 64, 64], [64, 64, 128]], device=DEVICES)
    + long(M=[8, 64, 128], N=[2, 66], K=[1, 8, 64], device=DEVICES),
    Add,
)
both_directions(
    _configs(torch.int32, torch.float32), Binary, operators(["add_", "div", "mul_", "sub_"])
)
both_directions(_configs(torch.float32), Binary, operators(["div_"]))
both_directions(_configs(torch.bool), Binary, operators(["logical_and"]))
