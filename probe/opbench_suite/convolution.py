"""Convolutions, and the rearrangements that turn them into matrix products."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs
from opbench_suite._table import HEAVY, IMAGE, MATRIX, family

table = family("conv2d", layouts=IMAGE, sides=(8, 96, 512), autocast=True)


def _convolved(x: Inputs, dims: int) -> tuple[torch.Tensor, ...]:
    return x.image(dims), x.weight(x.channels, x.channels, *[3] * dims), x.tensor(x.channels)


table("conv1d conv_transpose1d", lambda x: _convolved(x, 1), layouts=MATRIX)
table("conv2d conv_transpose2d", lambda x: _convolved(x, 2))
table("conv3d conv_transpose3d", lambda x: _convolved(x, 3), sides=HEAVY)
table(
    "conv_tbc",
    lambda x: (x.tensor(x.n, 2, x.n // 2), x.weight(3, x.n // 2, 16), x.tensor(16)),
    layouts=(),
)
table("im2col=F.unfold", lambda x: (x.image(), 3))
table("col2im=F.fold", lambda x: (x.tensor(2, 8, x.n**2 // 16), x.n // 4 + 1, 2), layouts=MATRIX)
