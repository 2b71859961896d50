"""Normalisation layers."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs, one
from opbench_suite._table import COSTLY, IMAGE, MATRIX, MODERATE, WIDE, family

table = family("layer_norm", layouts=IMAGE, sides=MODERATE)


def _affine(x: Inputs) -> list[torch.Tensor]:
    return [x.tensor(x.channels) for _ in ("weight", "bias")]


def _running(x: Inputs) -> list[torch.Tensor]:
    return [x.tensor(x.channels, low=0.5).detach() for _ in ("mean", "variance")]


table("F.batch_norm F.instance_norm", lambda x: (x.image(), *_running(x), *_affine(x), True))
table("_native_batch_norm_legit", lambda x: (x.image(), *_affine(x), *_running(x), True, 0.1, 1e-5))
table(
    "_native_batch_norm_legit_no_training",
    lambda x: (x.image(), *_affine(x), *_running(x), 0.1, 1e-5),
)
table("F.group_norm", lambda x: (x.image(), 2, *_affine(x)))
table("F.local_response_norm", lambda x: (x.image(), 2), dtypes=WIDE, sides=COSTLY)
table("F.layer_norm", lambda x: (x.matrix(), [x.n], x.vector(), x.vector()), layouts=MATRIX)
table("F.rms_norm", lambda x: (x.matrix(), [x.n], x.vector()), layouts=MATRIX)
table("F.normalize", one, layouts=MATRIX)
table("_weight_norm", lambda x: (x.matrix(), x.tensor(x.n, 1)), layouts=())
