"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable

import torch

from opbench_suite._base import DEVICES, Benchmark
from opbench_suite.classic._grids import both_directions, long, operators, short


class BatchedProduct(Benchmark):
    def init(
        self,
        B: int,
        M: int,
        N: int,
        K: int,
        device: str,
        dtype: torch.dtype,
        op_func: Callable[..., object],
    ) -> None:
        shapes = {"left": (B, M, N), "right": (B, N, K)}
        if op_func is torch.baddbmm:
            shapes = {"addend": (B, M, K), **shapes}
        self.inputs = {
            name: self.rand(*shape, device=device, dtype=dtype) for name, shape in shapes.items()
        }
        self.op_func = op_func

    def forward(self, *operands: torch.Tensor) -> object:
        return self.op_func(*operands)


both_directions(
    short("B M N K", [[2, 1, 8, 2], [128, 64, 32, 64]], device=DEVICES, dtype=[torch.float32])
    + long(B=[2, 100], M=[8, 256], N=[16, 256], K=[32], device=DEVICES, dtype=[torch.float32]),
    BatchedProduct,
    operators(["baddbmm", "bmm"]),
)
