"""Copies between layouts and dtypes, and the cheap operators whose loops those choose."""

from __future__ import annotations

import functools

import torch

from opbench_suite._inputs import Inputs
from opbench_suite._table import BFLOAT16, HALVES, kind

copied = functools.partial(kind, backward=False)
_LAST = "channels_last"


def _images(x: Inputs) -> torch.Tensor:
    return x.scaled(4, 64, 28, 28)


def _rows(x: Inputs) -> torch.Tensor:
    return x.scaled(512, 512)


def _photo(x: Inputs) -> tuple[object, ...]:
    pixels = x.below(256, 1, 256, 256, 3).to(x.dtype).movedim(-1, 1)
    return pixels, [112, 112], False


copied(
    "Tensor.contiguous",
    "to_channels_last",
    lambda x: (_images(x), {"memory_format": torch.channels_last}),
)
copied("Tensor.contiguous", "from_channels_last", lambda x: (_images(x),), layout=_LAST)
copied("Tensor.contiguous", "heads", lambda x: (x.scaled(2, 128, 12, 64).transpose(1, 2),))
copied("Tensor.copy_", "views", lambda x: (_rows(x)[:, 1:257], _rows(x)[:, ::2]))
copied(
    "Tensor.copy_",
    "narrowing",
    lambda x: (_rows(x), _rows(x).float()),
    dtypes=HALVES,
    more_dtypes=(),
)
copied(
    "Tensor.copy_",
    "widening",
    lambda x: (_rows(x).float(), _rows(x)),
    dtypes=HALVES,
    more_dtypes=(),
)
copied("Tensor.to", "float8", lambda x: (_rows(x), torch.float8_e4m3fn), since="2.1")

copied("cat", "rows", lambda x: ([_rows(x), _rows(x)], 0))
copied("cat", "many", lambda x: ([x.tensor(16, 8) for _ in range(256)], 1))
copied("cat", "one_more_key", lambda x: ([x.scaled(1, 8, n, 64) for n in (511, 1)], 2))
copied("cat", "images_channels_last", lambda x: ([_images(x), _images(x)], 1), layout=_LAST)
copied("stack", "interleaved", lambda x: ([x.scaled(256, 256) for _ in "ab"], -1))

kind("add", "mixed", lambda x: (_rows(x).float(), _rows(x)), dtypes=BFLOAT16, more_dtypes=())
kind("add", "bias", lambda x: (_images(x), x.tensor(64, 1, 1)))
copied("mul", "by_a_number", lambda x: (_rows(x), 0.125), dtypes=BFLOAT16)
copied("mul", "by_a_column", lambda x: (x.scaled(32768, 4), x.scaled(32768, 1)))
kind("F.gelu", "tanh", lambda x: (x.scaled(256, 256), {"approximate": "tanh"}), since="1.12")
kind("F.silu", "tokens", lambda x: (_rows(x),), dtypes=BFLOAT16)

kind("F.max_pool2d", "overlapping", lambda x: (_images(x), 3, 2, 1), layout=_LAST, distinct=True)
kind("F.adaptive_avg_pool2d", "uneven", lambda x: (_images(x), 5), layout=_LAST)
kind("nn.upsample_nearest2d", "doubled", lambda x: (_images(x), [56, 56]), layout=_LAST)
copied(
    "nn._upsample_bilinear2d_aa",
    "photo",
    _photo,
    dtypes=[torch.uint8],
    more_dtypes=[torch.float32],
    devices=["cpu"],
    since="2.1",
)
