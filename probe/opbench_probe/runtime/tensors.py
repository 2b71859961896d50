"""Finds the tensors within a value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch

_IS_A_WRAPPER = getattr(getattr(torch._C, "_functorch", None), "is_batchedtensor", None)


def tensors_in(value: object) -> list[torch.Tensor]:
    """List the distinct tensors in a value, looking inside lists, tuples, dicts and modules."""
    return list(_walk(value, set()))


def has_own_values(tensor: torch.Tensor) -> bool:
    """Return False for an uninitialised lazy parameter, or a batched tensor leaked by `vmap`."""
    is_wrapper = _IS_A_WRAPPER is not None and _IS_A_WRAPPER(tensor)
    return not (is_wrapper or torch.nn.parameter.is_lazy(tensor))


def contents_of(value: Any) -> list[Any]:
    """List the values of a dict, list or tuple. Any other value gives an empty list.

    The methods of subclasses are bypassed, since a lazy container could load anything.
    """
    if issubclass(kind := type(value), dict):
        return [*dict.values(value)]
    base: Any = next((base for base in (list, tuple) if issubclass(kind, base)), None)
    return [*base.__iter__(value)] if base else []


def attributes_of(value: object) -> dict[str, Any] | None:
    """Return an object's `__dict__`, or None. `__getattr__` is bypassed: it may be lazy."""
    with suppress(AttributeError):
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    return None


def describe_inputs(tensors: Iterable[Any]) -> str:
    """The dtypes and shapes of tensors or arrays, such as "2*float32[8,16]"."""
    shapes = Counter(
        f"{t.dtype}{'[nested]' if getattr(t, 'is_nested', False) else list(t.shape)}"
        for t in tensors
    )
    inputs = ";".join(shape if n == 1 else f"{n}*{shape}" for shape, n in shapes.items())
    return inputs.replace("torch.", "").replace(" ", "")


def bytes_of(tensors: Iterable[torch.Tensor]) -> int:
    return sum(t.numel() * t.element_size() for t in tensors if t.layout == torch.strided)


def _walk(value: object, seen: set[int]) -> Iterator[torch.Tensor]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, torch.Tensor):
        if has_own_values(value):
            yield value
    elif isinstance(value, torch.nn.Module):
        # A scripted module's weights are not among its attributes.
        for item in (vars(value), *value.parameters(), *value.buffers()):
            yield from _walk(item, seen)
    else:
        for item in contents_of(value):
            yield from _walk(item, seen)
