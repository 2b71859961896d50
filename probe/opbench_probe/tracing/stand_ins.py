"""Replaces a call's scalar arguments with fixed values, since they may come from the user's data.

Scalars that affect how much work the operator does, or which kernel it runs, are kept.
"""

from __future__ import annotations

import math
from typing import Any

_SHAPED_BY_NUMBERS = ("arange", "range")
_SETTINGS = {"ord", "p", "dropout", "dropout_p", "eps", "momentum", "correction"}
_SPECIAL_EXPONENTS = (2, 3, 0.5, -0.5, -2)  # Each has a kernel of its own.
# Kernels require lower <= upper. These become -2 and 2, which stay in order even if the other bound
# is a 0 or 1 that was kept.
_LOWER, _UPPER = ("from", "lower", "min_val"), ("to", "upper", "max_val", "max")
_POSITIONS = {
    "select": "index",
    "select_backward": "index",
    "select_scatter": "index",
    "narrow": "start",
    "as_strided": "storage_offset",
}


def without_data(op: str, arguments: dict[str, Any], types: dict[str, str]) -> dict[str, Any]:
    """Return the arguments of `op` with each data-dependent scalar replaced by a fixed value.

    `op` has no `aten::` prefix and no overload. `types` has the schema's type for each argument.
    """
    op = op.removesuffix("_")
    cleaned = {
        name: _stand_in(op, name, value) if _is_operand(op, name, types[name]) else value
        for name, value in arguments.items()
    }
    for name in (_POSITIONS.get(op, ""), "zero_point"):
        if type(cleaned.get(name)) is int:
            cleaned[name] = 0
    if op in ("slice", "slice_backward", "slice_scatter") and "start" in cleaned:
        sizes = cleaned.get("input_sizes") or cleaned["self"].shape
        span = range(sizes[cleaned["dim"]])[cleaned["start"] : cleaned.get("end")]
        cleaned.update(start=0, end=len(span))
    if "ctc_loss" in op and isinstance(cleaned.get("target_lengths"), list):
        cleaned.update(_even_lengths(cleaned))
    return cleaned


def _is_operand(op: str, name: str, schema_type: str) -> bool:
    setting = (name in _SETTINGS and op != "bernoulli") or name.startswith(("scales", "scale_f"))
    numeric = any(word in schema_type for word in ("Tensor", "number", "float", "complex"))
    return numeric and not setting and op not in _SHAPED_BY_NUMBERS


def _stand_in(op: str, name: str, value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_stand_in(op, name, item) for item in value]
    if type(value) not in (int, float, complex) or value in (0, 1, -1, math.inf, -math.inf):
        return value
    if name == "exponent" and value in _SPECIAL_EXPONENTS:
        return value
    if name in _LOWER or (op, name) == ("histc", "min"):
        return type(value)(-2)
    if name in _UPPER:
        return type(value)(2)
    # No kernel has a fast path for 5 or 0.7, and 0.7 is a valid probability.
    return 5 if type(value) is int else type(value)(0.7)


def _even_lengths(arguments: dict[str, Any]) -> dict[str, list[int]]:
    batch, targets = len(arguments["target_lengths"]), arguments["targets"]
    total = targets.numel()
    if "log_alpha" in arguments:  # `log_alpha` limits how long a target can be.
        total = min(total, batch * (arguments["log_alpha"].shape[-1] // 2))
    return {
        "input_lengths": [len(arguments["log_probs"])] * batch,
        "target_lengths": [(total + n) // batch for n in range(batch)],
    }
