"""Chooses valid values for an operator's integer and boolean inputs, from their shapes alone."""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple, Union

from opbench_probe.tracing.literals import Spec


class Between(NamedTuple):
    """Random integers from `low` up to, but not including, `high`."""

    low: int
    high: int


class Ramp(NamedTuple):
    """The nth element is n * rise / run, rounded down."""

    rise: int
    run: int


class Split(NamedTuple):
    """Nearly equal integers that add up to `total`. For a mask, `total` elements are true."""

    total: int


Content = Union[Between, Ramp, Split]
_OPERANDS = ("self", "other", "tensors", "src", "source", "values")
_ZERO_IS_SAFE = re.compile("ind(ex|ices)|idx|ids|offset|target|sorter|cum_seq|ptr|info")
_MASKS = ("torch.bool", "torch.uint8")


def content_of(op: str, name: str, spec: Spec, arguments: dict[str, Any]) -> Content:
    """Choose the values for the integer or boolean tensor `spec`, the argument `name` of `op`.

    `op` has no `aten::` prefix and no overload. `arguments` has all of the call's arguments, with a
    `Spec` for each tensor.
    """
    if "::" not in op:
        if (bound := _bound(op, name, arguments)) is not None:
            return Between(0, max(bound, 1))
        if (content := _structured(op, name, spec, arguments)) is not None:
            return content
    if str(spec.dtype) == "torch.bool":
        return Between(0, 2)
    if _ZERO_IS_SAFE.search(name):
        return Between(0, 1)
    # Start at 1, which avoids division by zero and is a valid length, count or pivot.
    return Between(1, 100 if name in _OPERANDS and "::" not in op else 2)


def contents_of_subscripts(arguments: dict[str, Any]) -> list[Content | None]:
    """Choose the values for each tensor in the `indices` of `self[indices]`.

    Each mask gets as many true elements as the shapes of the other indices and `values` require.
    """
    shape, indices = arguments["self"].shape, arguments["indices"]
    masks = [index for index in indices if index and str(index.dtype) in _MASKS]
    bounds, indexed, dim = [], [], 0
    for index in indices:
        width = len(index.shape) if index in masks else 1
        bounds.append(shape[dim] if dim < len(shape) else 1)
        indexed += [*range(dim, dim + width)] if index else []
        dim += width
    adjacent = bool(indexed) and indexed[-1] - indexed[0] < len(indexed)
    trailing = len(shape) - (indexed[-1] + 1 if adjacent else len(indexed))
    demanded = [
        index.shape[-1] for index in indices if index and index not in masks and index.shape
    ]
    if "values" in arguments:
        demanded += arguments["values"].shape[::-1][trailing : trailing + 1]
    half = min(((math.prod(mask.shape) + 1) // 2 for mask in masks), default=0)
    count = next((size for size in demanded if size != 1), half)
    return [
        index and (Split(count) if index in masks else Between(0, max(bound, 1)))
        for index, bound in zip(indices, bounds)
    ]


def _bound(op: str, name: str, arguments: dict[str, Any]) -> int | None:
    shape: list[int] = getattr(arguments.get("self"), "shape", None) or [1]
    if "embedding" in op and name in ("indices", "maximum_indices"):
        table = arguments.get("weight") or arguments.get("self")
        return int(table.shape[0] if table else arguments["num_weights"])
    if name == "target" and re.search("nll_loss|cross_entropy|multi(label)?_margin", op):
        return shape[1] if len(shape) > 1 else shape[0]
    if (op, name) == ("one_hot", "self"):
        return int(arguments.get("num_classes", -1))
    if name not in ("index", "indices"):
        return None
    if pool := re.search(r"max_pool(\d)d", op):
        return math.prod(shape[-int(pool[1]) :])
    if "max_unpool" in op:
        return math.prod(arguments["output_size"])
    if type(arguments.get("dim")) is int and "self" in arguments:
        return shape[int(arguments["dim"])]
    return math.prod(shape) if op in ("take", "put", "take_along_dim") else None


def _structured(op: str, name: str, spec: Spec, arguments: dict[str, Any]) -> Content | None:
    size = math.prod(spec.shape)
    if "embedding_bag" in op and name in ("offsets", "offset2bag", "bag_size"):
        looked_up = math.prod(arguments["indices"].shape)
        if "grad" in arguments:
            bags = arguments["grad"].shape[0]
        else:
            bags = size - 1 if arguments.get("include_last_offset") else size
        if name == "bag_size":
            return Split(max(looked_up, size))
        return Ramp(looked_up, bags) if name == "offsets" else Ramp(bags, looked_up)
    if op.startswith("masked_scatter") and name == "mask":
        filled = arguments.get("self") or arguments["grad_output"]
        source = arguments["source"].shape if "source" in arguments else arguments["sizes"]
        return Split(min(size, math.prod(source) * size // max(math.prod(filled.shape), size, 1)))
    if name == "repeats" and arguments.get("output_size") is not None:
        if size > 1 or "self" not in arguments:
            return Split(arguments["output_size"])
        shape, dim = arguments["self"].shape, arguments.get("dim")
        return Split(arguments["output_size"] // (math.prod(shape) if dim is None else shape[dim]))
    if "ctc_loss" in op and name == "targets":
        return Between(1, arguments["log_probs"].shape[-1])
    return None
