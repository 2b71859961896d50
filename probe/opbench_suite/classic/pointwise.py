"""Elementwise operators with further arguments, and activations."""

from __future__ import annotations

import torch

from opbench_suite._base import DEVICES, Benchmark
from opbench_suite.classic._grids import both_directions, long, short

Shape = tuple[int, ...]
_DTYPES = [torch.float32, torch.bfloat16]


class Addcmul(Benchmark):
    def init(self, M: int, N: int, device: str, dtype: torch.dtype) -> None:
        self.inputs = {name: self.rand(M, N, device=device, dtype=dtype) for name in "abc"}
        self.set_module_name("addcmul")

    def forward(self, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(a, b, c)


class Clamp(Benchmark):
    def init(self, M: int, N: int, device: str) -> None:
        self.inputs = {"input": self.sole_input(M, N, device=device)}
        self.set_module_name("clamp")

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return torch.clamp(input, 0.25, 0.75)


class Gelu(Benchmark):
    def init(self, N: int, C: int, H: int, W: int, device: str) -> None:
        self.inputs = {"input": self.sole_input(N, C, H, W, device=device)}
        self.set_module_name("gelu")

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.gelu(input)


class Where(Benchmark):
    def init(
        self,
        cond_shape: Shape,
        input_shape: Shape,
        other_shape: Shape,
        device: str,
        dtype: torch.dtype,
    ) -> None:
        self.inputs = {
            "condition": torch.empty(cond_shape, device=device, dtype=torch.bool).random_(2),
            "input": self.rand(*input_shape, device=device, dtype=dtype),
            "other": self.rand(*other_shape, device=device, dtype=dtype),
        }
        self.set_module_name("where")

    def forward(self, condition: torch.Tensor, input: torch.Tensor, other: torch.Tensor) -> object:
        return torch.where(condition, input, other)


both_directions(
    short("M N", [[1, 2], [32, 64]], device=DEVICES, dtype=_DTYPES)
    + long(M=[8, 128], N=[32, 64], device=DEVICES, dtype=_DTYPES),
    Addcmul,
)
both_directions(
    short("M N", [[512, 512]], device=DEVICES) + long(M=[256, 1024], N=[256, 1024], device=DEVICES),
    Clamp,
)
both_directions(
    short("N C H W", [[1, 3, 16, 16], [1, 3, 256, 256]], device=DEVICES)
    + long(N=[1, 4], C=[3], H=[16, 256], W=[16, 256], device=DEVICES),
    Gelu,
)
both_directions(
    short(
        "cond_shape input_shape other_shape",
        [
            [(8, 16, 1), (1,), (1,)],
            [(8, 16, 1), (16, 1), (8, 16, 1)],
            [(8, 16, 1), (8, 1, 1), (1,)],
        ],
        device=DEVICES,
        dtype=[torch.float32],
    )
    + long(
        cond_shape=[(64, 16, 8), (8, 64, 16, 128)],
        input_shape=[(1,), (64, 16, 1)],
        other_shape=[(1,), (64, 16, 1)],
        device=DEVICES,
        dtype=[torch.float32],
    ),
    Where,
)
