"""Normalisations and softmaxes, by the length of their rows, their layout and their dtypes."""

from __future__ import annotations

from opbench_suite._inputs import Inputs
from opbench_suite._table import BFLOAT16, WITH_BFLOAT16, Arguments, along, kind

_LAST = "channels_last"


def _by_row(rows: int, width: int) -> Arguments:
    return lambda x: (x.scaled(rows, width), [width], x.tensor(width))


def _with_float32_weights(x: Inputs) -> tuple[object, ...]:
    weights = (x.tensor(1024).detach().float().requires_grad_(x.grad) for _ in ("weight", "bias"))
    return x.scaled(128, 1024), [1024], *weights


def _by_batch(*shape: int, is_training: bool = True) -> Arguments:
    def arguments(x: Inputs) -> tuple[object, ...]:
        running = [x.tensor(shape[1], low=0.5).detach() for _ in ("mean", "variance")]
        return x.scaled(*shape), *running, x.tensor(shape[1]), x.tensor(shape[1]), is_training

    return arguments


def _by_group(x: Inputs) -> tuple[object, ...]:
    return x.scaled(2, 128, 24, 24), 32, x.tensor(128), x.tensor(128)


def _labelled(*shape: int, **options: object) -> Arguments:
    def arguments(x: Inputs) -> tuple[object, ...]:
        scores = x.scaled(*shape)
        return scores, x.below(shape[1], len(scores), *shape[2:]), options

    return arguments


kind("F.layer_norm F.rms_norm", "short_rows", _by_row(8192, 16))
kind("F.layer_norm", "long_rows", _by_row(4, 65536))
kind("F.layer_norm F.rms_norm", "tokens", _by_row(64, 4096), dtypes=BFLOAT16)
kind(
    "F.layer_norm",
    "mixed",
    _with_float32_weights,
    dtypes=BFLOAT16,
    more_dtypes=(),
    devices=["cpu"],
    since="2.1",
)
kind("F.batch_norm", "images_channels_last", _by_batch(4, 64, 28, 28), layout=_LAST)
kind("F.batch_norm", "inference", _by_batch(4, 64, 28, 28, is_training=False))
kind("F.batch_norm", "features", _by_batch(1024, 256))
kind("F.group_norm", "groups_channels_last", _by_group, layout=_LAST, dtypes=WITH_BFLOAT16)

kind("softmax log_softmax", "long_rows", along(1, 4, 50257), dtypes=WITH_BFLOAT16)
kind("softmax", "short_rows", along(1, 16384, 8))
kind("softmax log_softmax", "channels", along(1, 2, 21, 64, 64))
kind("cross_entropy_loss=F.cross_entropy", "vocabulary", _labelled(8, 32000))
kind("cross_entropy_loss=F.cross_entropy", "smoothed", _labelled(8, 1000, label_smoothing=0.1))
kind("cross_entropy_loss=F.cross_entropy", "pixels", _labelled(2, 21, 64, 64))
