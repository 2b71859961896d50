"""Resizing and resampling."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs
from opbench_suite._table import COSTLY, HEAVY, IMAGE, MATRIX, WIDE, family

table = family("upsample_bilinear2d", layouts=IMAGE, sides=COSTLY)


def _enlarged(x: Inputs, dims: int, *align_corners: bool) -> tuple[object, ...]:
    image = x.image(dims)
    return image, [side * 3 // 2 for side in image.shape[2:]], *align_corners


def _sampled(x: Inputs, dims: int) -> tuple[object, ...]:
    image = x.image(dims)
    return image, x.tensor(2, *image.shape[2:], dims), 0, 0, False  # Linear, padded with zeros.


table(
    "nn.upsample_nearest1d nn._upsample_nearest_exact1d", lambda x: _enlarged(x, 1), layouts=MATRIX
)
table("nn.upsample_nearest2d nn._upsample_nearest_exact2d", lambda x: _enlarged(x, 2))
table("nn.upsample_nearest3d", lambda x: _enlarged(x, 3))
table("nn.upsample_linear1d", lambda x: _enlarged(x, 1, False), layouts=MATRIX)
table("nn.upsample_bilinear2d", lambda x: _enlarged(x, 2, False))
table("nn.upsample_bicubic2d", lambda x: _enlarged(x, 2, False), sides=HEAVY)
table(
    "nn._upsample_bilinear2d_aa nn._upsample_bicubic2d_aa",
    lambda x: _enlarged(x, 2, False),
    dtypes=WIDE,
    sides=HEAVY,
)
table("nn.upsample_trilinear3d", lambda x: _enlarged(x, 3, False), sides=HEAVY)
table("grid_sampler_2d", lambda x: _sampled(x, 2))
table("grid_sampler_3d", lambda x: _sampled(x, 3), dtypes=(*WIDE, torch.bfloat16), sides=HEAVY)
table(
    "affine_grid_generator",
    lambda x: (x.tensor(2, 2, 3), [2, 1, x.n, x.n // 2], False),
    layouts=MATRIX,
)
