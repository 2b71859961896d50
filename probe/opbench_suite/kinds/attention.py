"""Attention with masks, shared keys and one query, and the kernels that those select."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs
from opbench_suite._table import HALVES, WITH_BFLOAT16, Arguments, kind

_ATTENTION = "F.scaled_dot_product_attention"


def _length(x: Inputs) -> int:
    return x.by_device(128, 2048)


def heads(shared_by: int = 1, **options: object) -> Arguments:
    """Eight heads of queries, of which `shared_by` have one head of keys and values."""

    def arguments(x: Inputs) -> list[object]:
        counts = 8, 8 // shared_by, 8 // shared_by
        return [*(x.tensor(x.by_device(1, 4), n, _length(x), 64) for n in counts), options]

    return arguments


def _padded(x: Inputs) -> list[object]:
    is_a_token = torch.arange(_length(x), device=x.device) < _length(x) * 3 // 4
    return [*heads(attn_mask=is_a_token.view(1, 1, 1, -1))(x)]


def _biased(x: Inputs) -> list[object]:
    return [*heads(attn_mask=x.tensor(1, 8, _length(x), _length(x)).detach())(x)]


def _one_query(x: Inputs) -> list[object]:
    keys = [x.scaled(1, 2, 1024, 64) for _ in "kv"]
    return [x.scaled(1, 8, 1, 64), *keys, {"enable_gqa": True}]


def _layer(x: Inputs) -> list[object]:
    """Self-attention with its projections, as a transformer's layer calls it."""
    width = x.by_device(128, 1024)
    tokens = x.tensor(x.by_device(64, 512), x.by_device(2, 32), width)
    inward, outward = ([x.weight(n, width), x.tensor(n)] for n in (3 * width, width))
    return [*[tokens] * 3, width, 8, *inward, None, None, False, 0.0, *outward, True, None, False]


def _windows(x: Inputs) -> list[torch.Tensor]:
    return [x.scaled(32, 3, 49, 32) for _ in "qkv"]


kind(_ATTENTION, "causal_heads", heads(is_causal=True), dtypes=WITH_BFLOAT16)
kind(_ATTENTION, "grouped_query", heads(4, enable_gqa=True), dtypes=WITH_BFLOAT16, since="2.5")
kind(_ATTENTION, "one_query", _one_query, since="2.5", backward=False)
kind(_ATTENTION, "padded", _padded)
kind(_ATTENTION, "biased", _biased)
kind(_ATTENTION, "dropout", heads(dropout_p=0.1))
kind(_ATTENTION, "windows", _windows)
kind("F.multi_head_attention_forward", "layer", _layer)
kind("_scaled_dot_product_attention_math", "heads", heads(), dtypes=HALVES)
kind("_safe_softmax", "scores", lambda x: (x.tensor(8, _length(x), _length(x)), -1))
