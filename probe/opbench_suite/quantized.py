"""Quantization, and operators on 8-bit tensors."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs, one, two
from opbench_suite._table import COSTLY, FLOATS, MODERATE, family, resolve

_SCALE, _ZERO = 1 / 64, 128

table = family("quantized_linear", dtypes=[torch.float32], sides=MODERATE)


def _per_row(x: Inputs) -> tuple[object, ...]:
    return x.matrix(), x.vector(0.01, 0.02).detach(), x.indices(x.n).int() % 8, 0


def _quint8(tensor: torch.Tensor) -> torch.Tensor:
    return torch.quantize_per_tensor(tensor, _SCALE, _ZERO, torch.quint8)


def _packed(x: Inputs, layer: str, shape: list[int], *geometry: object) -> object:
    # Seven bits, or sums saturate on processors without VNNI.
    weight = x.weight(*shape)
    weight = torch.quantize_per_tensor(weight, float(weight.abs().max()) / 63, 0, torch.qint8)
    return resolve(f"quantized.{layer}_prepack")(weight, x.tensor(shape[0]), *geometry)


def _convolved(x: Inputs, dims: int) -> tuple[object, ...]:
    image, shape = _quint8(x.image(dims)), [x.channels, x.channels, *[3] * dims]
    ones = [1] * dims
    return image, _packed(x, f"conv{dims}d", shape, ones, ones, ones, 1), _SCALE, _ZERO


def _normalised(x: Inputs) -> tuple[object, ...]:
    image = _quint8(x.image())
    return image, *(x.tensor(x.channels, low=0.5) for _ in range(4)), 1e-5, _SCALE, _ZERO


table(
    "fake_quantize_per_tensor_affine", lambda x: (x.matrix(), _SCALE, _ZERO, 0, 255), dtypes=FLOATS
)
table("fake_quantize_per_channel_affine", lambda x: (*_per_row(x), -128, 127))

table = family("quantized_linear", dtypes=[torch.float32], sides=MODERATE, backward=False)

table("quantize_per_tensor", lambda x: (x.matrix(), _SCALE, _ZERO, torch.quint8))
table("quantize_per_tensor_dynamic", lambda x: (x.matrix(), torch.quint8, False))
table("quantize_per_channel", lambda x: (*_per_row(x), torch.qint8))
table("dequantize int_repr", lambda x: (_quint8(x.matrix()),), layouts=())

table = family(
    "quantized_linear",
    dtypes=[torch.float32],
    layouts=(),
    sides=MODERATE,
    devices=["cpu"],
    backward=False,
)

table(
    "quantized.add quantized.add_relu quantized.mul",
    lambda x: (*map(_quint8, two(x)), _SCALE, _ZERO),
)
table("quantized.matmul", lambda x: (*map(_quint8, two(x)), 0.25, _ZERO), sides=COSTLY)
table("quantized.hardswish quantized.sigmoid", lambda x: (_quint8(x.matrix()), _SCALE, _ZERO))
table("quantized.relu6", lambda x: (_quint8(x.matrix()),))
table("quantized.softmax", lambda x: (_quint8(x.matrix()), 1, 1 / 256, 0))
table("quantized.cat", lambda x: ([*map(_quint8, x.matrices())], 1, _SCALE, _ZERO))
table(
    "quantized.layer_norm",
    lambda x: (_quint8(x.matrix()), [x.n], x.vector(), x.vector(), 1e-5, _SCALE, _ZERO),
)
table(
    "quantized.linear quantized.linear_relu",
    lambda x: (_quint8(x.matrix()), _packed(x, "linear", [x.n, x.n]), _SCALE, _ZERO),
)
table(
    "quantized.linear_dynamic quantized.linear_relu_dynamic",
    lambda x: (x.matrix(), _packed(x, "linear", [x.n, x.n])),
)
table("quantized.embedding_bag_byte_prepack", one)
table("quantized.conv1d", lambda x: _convolved(x, 1), sides=COSTLY)
table(
    "quantized.conv2d quantized.conv2d_relu",
    lambda x: _convolved(x, 2),
    layouts=["channels_last"],
    sides=COSTLY,
)
table("quantized.conv3d", lambda x: _convolved(x, 3), layouts=["channels_last"], sides=COSTLY)
table("quantized.batch_norm2d", _normalised, layouts=["channels_last"])
table("quantized_max_pool2d", lambda x: (_quint8(x.image()), [2, 2]), layouts=["channels_last"])
