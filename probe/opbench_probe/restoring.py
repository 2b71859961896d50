"""Notices which inputs a call changes, and puts them back.

Inputs are restored in place from one copy each. That caps the memory at twice the inputs', keeps
views and aliases intact, and leaves the data as warm in the cache as any other operator's.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch

from opbench_probe.tensors import tensors_in

Call = Callable[[], object]
# A layer's weight is seldom written, and one of PyTorch's short cases has one of 8 GB.
_LARGEST_PARAMETER = 1 << 28  # In elements.


def find_restore(benchmark: torch.nn.Module, forward: Call) -> Call | None:
    """Call `forward` once. Return what undoes its changes, or None if it makes none."""
    attributes = vars(benchmark)
    bound = {name: value for name, value in attributes.items() if torch.is_tensor(value)}
    snapshots = [_Snapshot(tensor) for tensor in tensors_in(benchmark) if _affordable(tensor)]
    plain = [s.tensor for s in snapshots if not s.tensor.requires_grad and s.tensor._base is None]
    forward()
    steps = [step for snapshot in snapshots if (step := snapshot.undo())]
    # Written with an operand that needs a gradient, a tensor would gather an ever longer graph.
    steps += [tensor.detach_ for tensor in plain if tensor.requires_grad]
    rebound = {name: value for name, value in bound.items() if attributes.get(name) is not value}
    if rebound:
        steps.append(functools.partial(attributes.update, rebound))

    def restore() -> None:
        for step in steps:
            step()

    return restore if steps else None


def _affordable(tensor: torch.Tensor) -> bool:
    return not isinstance(tensor, torch.nn.Parameter) or tensor.numel() <= _LARGEST_PARAMETER


class _Snapshot:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self.dense = tensor.layout == torch.strided and not getattr(tensor, "is_nested", False)
        self.version = _version(tensor)
        # `.data` shares the memory but not the version counter, so autograd sees no write.
        self.view = tensor.data
        self.copy = self.view.clone()

    def undo(self) -> Call | None:
        tensor, view = self.tensor, self.view
        if not self.dense:  # Such tensors cannot be compared, but do count their writes.
            written = _version(tensor) != self.version
            return functools.partial(tensor.copy_, self.copy) if written else None
        overwritten = not _same(view, self.copy)
        if (tensor.shape, tensor.stride()) != (view.shape, view.stride()):
            # A resized `out=` stays so, or every call would resize it. `t_` moves no value.
            resized = overwritten or tensor.numel() != view.numel()
            return None if resized else functools.partial(setattr, tensor, "data", view)
        expanded = any(size > 1 and step == 0 for size, step in zip(view.shape, view.stride()))
        # Batch norm's statistics change with no new version, and `abs_` the other way round.
        if not expanded and (overwritten or _version(tensor) != self.version):
            return functools.partial(view.copy_, self.copy)
        return None


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    try:
        return torch.equal(a, b) or bool(((a == b) | ((a != a) & (b != b))).all())
    except RuntimeError:  # Packed dtypes have no comparison; their version must do.
        return True
