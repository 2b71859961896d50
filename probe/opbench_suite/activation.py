"""Activation functions."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs, along_rows
from opbench_suite._table import COSTLY, IMAGE, MODERATE, REALS, family

table = family("softmax")


def _around_the_bends(x: Inputs) -> tuple[torch.Tensor]:
    return (x.matrix(-8, 8),)


table("relu sigmoid F.hardshrink", _around_the_bends, classic=True)
table("F.gelu", _around_the_bends, sides=(8, 192, 2048), classic=True)
table(
    "F.leaky_relu F.relu6 F.hardtanh F.hardsigmoid F.hardswish F.silu F.softshrink F.glu",
    _around_the_bends,
)
table("F.elu F.selu F.celu log_sigmoid=F.logsigmoid", _around_the_bends, sides=MODERATE)
table("F.mish F.softplus", _around_the_bends, sides=COSTLY)
table("threshold", lambda x: (x.matrix(), 0.5, 0), dtypes=REALS)
table("prelu", lambda x: (x.image(), x.tensor(x.channels)), layouts=IMAGE, sides=MODERATE)
table("softmax log_softmax", along_rows)
