"""Convolutions, by what chooses their back end and its kernel."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs
from opbench_suite._table import BFLOAT16, HALVES, USUAL, WITH_BFLOAT16, Arguments, kind


def convolved(image: list[int], weight: list[int], **options: object) -> Arguments:
    """`image` is of one sample. The batch is 2, or 32 on an accelerator."""

    def arguments(x: Inputs) -> tuple[object, ...]:
        return x.tensor(x.by_device(2, 32), *image), x.weight(*weight), options

    return arguments


def _one_image(x: Inputs) -> tuple[object, ...]:
    return x.tensor(1, 16, 32, 32), x.weight(16, 16, 3, 3), {"padding": 1}


def _blurred(x: Inputs) -> tuple[object, ...]:
    batch, side = x.by_device((2, 64), (75, 572))
    return x.tensor(batch, 1, side, side), x.weight(1, 1, 51, 51)


def _wide(x: Inputs) -> tuple[object, ...]:
    channels, side = x.by_device((32, 32), (256, 256))
    return x.tensor(x.by_device(2, 8), channels, side, side), x.weight(channels, channels, 3, 3)


def _video_patches(x: Inputs) -> tuple[object, ...]:
    patches, width = x.by_device((16, 32), (8192, 1152))
    return x.tensor(patches, 3, 2, 14, 14), x.weight(width, 3, 2, 14, 14), {"stride": [2, 14, 14]}


_LAST = "channels_last"
_DILATED = convolved([16, 32, 32], [16, 16, 7, 7], dilation=2)
_GROUPED = convolved([64, 28, 28], [64, 8, 3, 3], groups=8, padding=1)
_VOLUME = convolved([16, 4, 12, 12], [16, 16, 3, 3, 3], padding=1)

kind("conv2d", "dilated", _DILATED, dtypes=WITH_BFLOAT16)
kind(
    "conv2d",
    "dilated_small",
    convolved([8, 20, 20], [8, 8, 3, 3], dilation=2),
    dtypes=[torch.float64],
)
kind("conv2d", "grouped", _GROUPED)
kind("conv2d", "grouped_channels_last", _GROUPED, layout=_LAST, dtypes=WITH_BFLOAT16)
kind("conv2d", "regnet", convolved([224, 14, 14], [224, 56, 3, 3], groups=4, padding=1))
kind("conv2d", "depthwise3x3", convolved([96, 28, 28], [96, 1, 3, 3], groups=96, padding=1))
kind("conv2d", "depthwise7x7", convolved([96, 20, 20], [96, 1, 7, 7], groups=96), layout=_LAST)
kind("conv2d", "strided", convolved([32, 28, 28], [64, 32, 3, 3], stride=2, padding=1))
kind("conv2d", "stem", convolved([3, 64, 64], [64, 3, 7, 7], stride=2, padding=3))
kind("conv2d", "few_channels", convolved([5, 96, 96], [3, 5, 3, 3], padding=1))
kind("conv2d", "large_filter", _blurred)
kind("conv2d", "pointwise", convolved([64, 28, 28], [128, 64, 1, 1]))
kind("conv2d", "patches", convolved([3, 64, 64], [192, 3, 16, 16], stride=16))
kind("conv2d", "dense_channels_last", convolved([64, 14, 14], [64, 64, 3, 3]), layout=_LAST)
kind("conv2d", "one_image", _one_image)
kind("conv2d", "wide", _wide, dtypes=HALVES, all_threads=True, backward=False)

kind("conv1d", "depthwise", convolved([256, 256], [256, 1, 4], groups=256, padding=3))
kind("conv1d", "dilated", convolved([32, 1024], [32, 32, 3], dilation=8))
kind("conv1d", "waveform", convolved([1, 8000], [64, 1, 10], stride=5))

kind("conv3d", "patches", _video_patches, dtypes=BFLOAT16)
kind("conv3d", "volume", _VOLUME, dtypes=USUAL)
kind("conv3d", "volume_channels_last", _VOLUME, layout=_LAST)
kind("conv3d", "depthwise", convolved([32, 6, 14, 14], [32, 1, 3, 3, 3], groups=32))

kind("conv_transpose2d", "strided", convolved([64, 16, 16], [64, 32, 4, 4], stride=2, padding=1))
kind("conv_transpose1d", "strided", convolved([64, 128], [64, 32, 16], stride=8))
kind("conv_transpose1d", "frames", convolved([66, 32], [66, 1, 1024], stride=256))
