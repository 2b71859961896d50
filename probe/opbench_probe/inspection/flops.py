"""Counts the FLOPs of an ATen call by the usual formulas. A multiply-add counts as two."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

from torch.utils import flop_counter

# Operators whose work grows faster than their data, so bandwidth does not set their best time.
_COSTLY = re.compile(
    r"linalg_(?!vector_norm|cross|check)|cholesky|^_?lu_(?!unpack)|solve|geqrf|ormqr|^_fft_"
    r"|conv(?!ert)|mm_?$|mv_?$|dot$|linear(?!\dd)|attention|transformer|rnn|lstm|gru|[cp]dist"
    r"|euclidean|ctc|sort|topk|kthvalue|median|^mode|unique|isin$|bucketize"
)
# FLOPs per element of the largest tensor.
_SIMPLE = {"add": 1, "sub": 1, "rsub": 1, "mul": 1, "div": 1, "sum": 1, "mean": 1}
_SIMPLE |= {"addcmul": 3, "addcdiv": 3, "lerp": 3}


def _attention(query: Any, key: Any, value: Any) -> int:
    return int(2 * query.shape[:-1].numel() * key.shape[-2] * (key.shape[-1] + value.shape[-1]))


def _fft(signal: Any, dims: list[int]) -> float:
    length = math.prod(signal.shape[dim] for dim in dims)
    return float((5 if signal.is_complex() else 2.5) * signal.numel() * math.log2(length))


# Formulas that torch's FLOP counter lacks. Each takes the result and then the arguments.
_FORMULAS: dict[str, Callable[..., float]] = {
    "dot": lambda out, a, *_: 2 * a.numel(),
    "vdot": lambda out, a, *_: 2 * a.numel(),
    "mv": lambda out, a, *_: 2 * a.numel(),
    "addmv": lambda out, c, a, *_: 2 * a.numel(),
    "addbmm": lambda out, c, a, b, *_: 2 * a.numel() * b.shape[-1],
    "_scaled_dot_product_flash_attention_for_cpu": lambda out, *a: _attention(*a[:3]),
    "_scaled_dot_product_flash_attention_for_cpu_backward": (
        lambda out, *a: 2.5 * _attention(*a[1:4])
    ),
    "_fft_c2c": lambda out, x, dims, *_: _fft(x, dims),
    "_fft_r2c": lambda out, x, dims, *_: _fft(x, dims),
    "_fft_c2r": lambda out, x, dims, *_: _fft(out, dims),
    "linalg_cholesky_ex": lambda out, a, *_: a.numel() * a.shape[-1] / 3,
    "linalg_inv_ex": lambda out, a, *_: 2 * a.numel() * a.shape[-1],
    "linalg_solve_triangular": lambda out, a, *_: out.numel() * a.shape[-1],
}


def is_costly(name: str) -> bool:
    return bool(_COSTLY.search(name))


def is_simple(name: str) -> bool:
    return name.rstrip("_") in _SIMPLE


def flops_of(func: Any, args: Any, kwargs: Any, result: Any) -> int | None:
    name = func.overloadpacket.__name__.rstrip("_")
    if func.namespace != "aten":
        return None
    if name in _SIMPLE:
        largest = max(args[0].numel() if hasattr(args[0], "numel") else 1, result.numel())
        return int(_SIMPLE[name] * largest) if result.is_floating_point() else 0
    if name in _FORMULAS:
        return round(_FORMULAS[name](result, *args))
    formula = flop_counter.flop_registry.get(func.overloadpacket)
    return int(formula(*args, **kwargs, out_val=result)) if formula else None
