"""Pooling and unpooling."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs
from opbench_suite._table import IMAGE, MATRIX, MODERATE, REALS, WIDE, family, resolve

table = family("max_pool2d", layouts=IMAGE, sides=MODERATE)


def _halved(x: Inputs, dims: int) -> tuple[torch.Tensor, list[int]]:
    image = x.image(dims)
    return image, [side // 2 for side in image.shape[2:]]


def _fractional(x: Inputs, dims: int) -> tuple[object, ...]:
    image, size = _halved(x, dims)
    return image, [2] * dims, size, x.tensor(2, x.channels, dims, low=0).detach()


def _pooled(x: Inputs, dims: int) -> tuple[object, ...]:
    image = torch.rand(x.image_shape(dims))
    values, indices = resolve(f"F.max_pool{dims}d")(image, 2, return_indices=True)
    geometry = [[2] * 3, [0] * 3] if dims == 3 else []
    return x.place(values), indices.to(x.device), image.shape[2:], *geometry


table("F.avg_pool1d", lambda x: (x.image(1), 2), layouts=MATRIX)
table("F.avg_pool2d", lambda x: (x.image(2), 2))
table("F.avg_pool3d", lambda x: (x.image(3), 2), dtypes=WIDE)
table("F.adaptive_avg_pool1d", lambda x: _halved(x, 1), layouts=MATRIX)
table("F.adaptive_avg_pool2d", lambda x: _halved(x, 2))
table("F.adaptive_avg_pool3d", lambda x: _halved(x, 3))
table("nn.max_unpool2d", lambda x: _pooled(x, 2))
table("nn.max_unpool3d", lambda x: _pooled(x, 3))

table = family("max_pool2d", layouts=IMAGE, sides=MODERATE, distinct=True)

table("F.max_pool1d", lambda x: (x.image(1), 2), layouts=MATRIX)
table("F.max_pool2d", lambda x: (x.image(2), 2), dtypes=REALS)
table("F.max_pool3d", lambda x: (x.image(3), 2))
table("F.adaptive_max_pool1d", lambda x: _halved(x, 1), layouts=MATRIX)
table("F.adaptive_max_pool2d", lambda x: _halved(x, 2))
table("F.adaptive_max_pool3d", lambda x: _halved(x, 3))
table("nn.fractional_max_pool2d", lambda x: _fractional(x, 2))
table("nn.fractional_max_pool3d", lambda x: _fractional(x, 3))
