"""Where today's models spend their time, at shapes that reach tensor cores and flash attention."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs
from opbench_suite._table import in_models

TOKENS, WIDTH, HIDDEN = 4096, 4096, 14336  # Those of a language model of 8 billion weights.


def _attention(x: Inputs, batch: int, queries: int, keys: int, width: int) -> list[torch.Tensor]:
    return [x.tensor(batch, 16, length, width) for length in (queries, keys, keys)]


def _channels_last(x: Inputs, *shape: int) -> torch.Tensor:
    batch, channels, *sides = shape
    return x.tensor(batch, *sides, channels).movedim(-1, 1).detach().requires_grad_(x.grad)


def _convolved(x: Inputs, batch: int, side: int, *weight: int, groups: int = 1) -> list[object]:
    image = _channels_last(x, batch, weight[1] * groups, side, side)
    kernel = (_channels_last(x, *weight) / 32).detach().requires_grad_(x.grad)
    return [image, kernel, {"padding": weight[-1] // 2, "groups": groups}]


def _affine(x: Inputs, width: int) -> list[torch.Tensor]:
    return [x.tensor(width) for _ in ("weight", "bias")]


in_models("mm", "square", lambda x: (x.tensor(TOKENS, WIDTH), x.weight(WIDTH, WIDTH)))
in_models("F.linear", "mlp", lambda x: (x.tensor(TOKENS, WIDTH), x.weight(HIDDEN, WIDTH)))
in_models("F.linear", "decode", lambda x: (x.tensor(16, WIDTH), x.weight(HIDDEN, WIDTH)))
in_models(
    "F.linear", "vit", lambda x: (x.tensor(64, 256, 1024), x.weight(4096, 1024), x.tensor(4096))
)
in_models("bmm", "experts", lambda x: (x.tensor(8, 1024, 2048), x.weight(8, 2048, 2048)))

in_models("conv2d", "resnet3x3", lambda x: _convolved(x, 128, 28, 128, 128, 3, 3))
in_models("conv2d", "resnet1x1", lambda x: _convolved(x, 128, 28, 512, 128, 1, 1))
in_models("conv2d", "unet", lambda x: _convolved(x, 8, 64, 640, 640, 3, 3))
in_models("conv2d", "depthwise", lambda x: _convolved(x, 128, 28, 256, 1, 7, 7, groups=256))

in_models("F.rms_norm", "llm", lambda x: (x.tensor(2 * TOKENS, WIDTH), [WIDTH], x.tensor(WIDTH)))
in_models("F.layer_norm", "vit", lambda x: (x.tensor(128, 256, 1024), [1024], *_affine(x, 1024)))
in_models("F.group_norm", "unet", lambda x: (x.tensor(16, 640, 64, 64), 32, *_affine(x, 640)))
in_models(
    "F.batch_norm",
    "resnet",
    lambda x: (_channels_last(x, 128, 512, 28, 28), None, None, *_affine(x, 512), True),
)

_ATTENTION = "F.scaled_dot_product_attention"
in_models(_ATTENTION, "causal", lambda x: (*_attention(x, 4, 2048, 2048, 128), {"is_causal": True}))
in_models(_ATTENTION, "vit", lambda x: _attention(x, 64, 256, 256, 64))
in_models(_ATTENTION, "decode", lambda x: _attention(x, 16, 1, 4096, 128))
