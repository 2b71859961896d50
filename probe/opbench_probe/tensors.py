"""Finds the tensors within a value."""

from __future__ import annotations

from collections.abc import Iterator

import torch


def tensors_in(value: object) -> list[torch.Tensor]:
    """Each tensor once, through lists, tuples, dicts, and modules with their attributes."""
    return list(_walk(value, set()))


def _walk(value: object, seen: set[int]) -> Iterator[torch.Tensor]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, torch.Tensor):
        if not torch.nn.parameter.is_lazy(value):
            yield value
    elif isinstance(value, torch.nn.Module):
        # A scripted module keeps its weights out of its attributes.
        for item in (vars(value), *value.parameters(), *value.buffers()):
            yield from _walk(item, seen)
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _walk(item, seen)
