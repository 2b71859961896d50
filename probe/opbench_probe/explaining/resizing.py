"""Makes a benchmark's inputs much larger or much smaller along their first dimension."""

from __future__ import annotations

from typing import Any

import torch

from opbench_probe.runtime.failures import Unsupported
from opbench_probe.runtime.tensors import tensors_in

_FACTOR = 8
_LARGE = 1 << 16  # From this many elements on, the work on the data outweighs a call's overhead.


def resize_inputs(benchmark: Any, which: str) -> None:
    """Shrink the benchmark's inputs if they are large, and enlarge them otherwise.

    With `which="first"`, only the first input is resized. With "all", so is every input whose first
    dimension has the same size.
    """
    holders = [getattr(benchmark, "inputs", {}), vars(benchmark)]
    own = [v for holder in holders for k, v in holder.items() if not str(k).startswith("_")]
    own = [benchmark] if benchmark._closes_over_inputs else own
    tensors = [t for t in tensors_in(own) if t.layout == torch.strided and t.dim() and t.numel()]
    if not tensors:
        raise Unsupported("the case has no input tensor to resize")
    rows, elements = len(tensors[0]), tensors[0].numel()
    if elements >= _LARGE and rows >= _FACTOR:  # Fewer rows could not shrink enough.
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
    """Return a copy with `rows` rows, made by repeating or dropping rows, in the same layout."""
    values = tensor.detach().index_select(0, torch.arange(rows, device=tensor.device) % len(tensor))
    order = sorted(range(tensor.dim()), key=lambda dim: -tensor.stride()[dim])
    values = values.permute(order).contiguous().permute([*map(order.index, range(len(order)))])
    values = values.detach().requires_grad_(tensor.requires_grad)
    return values if tensor.is_leaf else values.clone()
