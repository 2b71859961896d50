"""Attention, alone and with its projections."""

from __future__ import annotations

import torch

from opbench_suite._inputs import HUGE, Inputs
from opbench_suite._table import PRODUCT, family

table = family("scaled_dot_product_attention", sides=PRODUCT, autocast=True)


def _heads(x: Inputs) -> list[torch.Tensor]:
    if x.size == HUGE:
        return [x.tensor(4, 16, 2048, 128) for _ in "qkv"]
    return [x.tensor(1, 4, x.n, x.pick(8, 32, 64)) for _ in "qkv"]


def _layer(x: Inputs, *sequences: int) -> list[object]:
    """Query, key and value, the width, the number of heads, and the two projections."""
    width = x.pick(8, 32, 256)
    inputs = [x.tensor(*sequences, width) for _ in "qkv"]
    inward = [x.weight(3 * width, width), x.tensor(3 * width)]
    return [*inputs, width, 4, *inward, x.weight(width, width), x.tensor(width)]


def _general_layer(x: Inputs) -> list[object]:
    *first, weight, bias = _layer(x, x.n, 1)
    return [*first, None, None, False, 0.0, weight, bias]


table("F.scaled_dot_product_attention _scaled_dot_product_attention_math", _heads)
table("F.multi_head_attention_forward", _general_layer, layouts=["strided"])
table("_native_multi_head_attention", lambda x: _layer(x, 1, x.n), backward=False)
