"""Gives a benchmark inputs of a very different size, by their first dimension."""

from __future__ import annotations

from typing import Any

import torch

from opbench_probe.runtime.failures import Unsupported
from opbench_probe.runtime.tensors import tensors_in

_FACTOR = 8
_LARGE = 1 << 16  # Elements, at which the work on the data outweighs that of the call.


def resize_inputs(benchmark: Any, which: str) -> None:
    """`which` is the "first" input alone, or "all" that are as long as it is."""
    holders = [getattr(benchmark, "inputs", {}), vars(benchmark)]
    own = [v for holder in holders for k, v in holder.items() if not str(k).startswith("_")]
    own = [benchmark] if benchmark._closes_over_inputs else own
    tensors = [t for t in tensors_in(own) if t.layout == torch.strided and t.dim() and t.numel()]
    if not tensors:
        raise Unsupported("it has no input to resize")
    rows, elements = len(tensors[0]), tensors[0].numel()
    if elements >= _LARGE and rows >= _FACTOR:  # With fewer rows, it cannot shrink enough.
        new_rows = max(1, min(rows // _FACTOR, rows * _LARGE // _FACTOR // elements))
    else:
        new_rows = rows * max(_FACTOR, _LARGE // elements)
    chosen = [t for t in tensors if len(t) == rows] if which == "all" else tensors[:1]
    resized = {id(tensor): _resized(tensor, new_rows) for tensor in chosen}

    def swapped(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(swapped, value))
        return resized.get(id(value), value)

    if benchmark._closes_over_inputs:
        for tensor in chosen:
            tensor.data = resized[id(tensor)].data
        return
    for holder in holders:
        holder.update({key: swapped(value) for key, value in holder.items()})


def _resized(tensor: torch.Tensor, rows: int) -> torch.Tensor:
    """Its rows are repeated or cut, and its dimensions keep their order in memory."""
    values = tensor.detach().index_select(0, torch.arange(rows, device=tensor.device) % len(tensor))
    order = sorted(range(tensor.dim()), key=lambda dim: -tensor.stride()[dim])
    values = values.permute(order).contiguous().permute([*map(order.index, range(len(order)))])
    values = values.detach().requires_grad_(tensor.requires_grad)
    return values if tensor.is_leaf else values.clone()
