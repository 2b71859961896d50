"""Finds the tensors and numbers in a call's result, through containers and objects' attributes."""

from __future__ import annotations

import dataclasses
from collections import UserDict
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import torch

from opbench_probe.runtime.tensors import attributes_of, contents_of, tensors_in

_MOST_OBJECTS_DEEP = 4  # Objects nested deeper are taken for a library's internals, not results.
_SKIPPED_TYPES = str, bytes, type, FunctionType, ModuleType, torch.nn.Module


class Leaf(NamedTuple):
    value: Any  # A tensor, an array or a number.
    path: str = ""  # Such as "[0].logits".
    is_ordered: bool = True  # The path consists only of positions in lists and plain tuples.
    # How many objects on the path are neither containers nor dataclasses. Their attributes may be
    # private.
    objects_deep: int = 0


def leaves_of(result: object) -> list[Leaf]:
    return [*_walk(Leaf(result), ())]


def result_tensors(result: object) -> list[torch.Tensor]:
    """List the result's distinct tensors, looking only inside containers and dataclasses."""
    return tensors_in([leaf.value for leaf in leaves_of(result) if not leaf.objects_deep])


def _walk(at: Leaf, above: tuple[int, ...]) -> Iterator[Leaf]:
    value = at.value.data if isinstance(at.value, UserDict) else at.value
    if isinstance(value, torch.Tensor) or hasattr(type(value), "__array_interface__"):
        yield at
    elif isinstance(value, (bool, int, float, complex)):
        if not at.objects_deep:
            yield at
    elif id(value) not in above and not isinstance(value, _SKIPPED_TYPES):
        is_ordered = isinstance(value, (list, tuple)) and not hasattr(type(value), "_fields")
        is_container = isinstance(value, (dict, tuple, SimpleNamespace)) or is_ordered
        is_plain = is_container or dataclasses.is_dataclass(value)
        depth = at.objects_deep if is_plain else at.objects_deep + 1
        if depth > _MOST_OBJECTS_DEEP:
            return
        for step, item in _items(value):
            inner = Leaf(item, at.path + step, at.is_ordered and is_ordered, depth)
            yield from _walk(inner, (*above, id(value)))


def _items(value: Any) -> list[tuple[str, object]]:
    """List the value's children, each with its step in a path, such as ".logits" or "[0]".

    A string key and an attribute of the same name get the same step.
    """
    if isinstance(value, dict):
        return [(_step(key, n), item) for n, (key, item) in enumerate(dict.items(value))]
    if isinstance(value, (list, tuple)):
        items = contents_of(value)
        keys = getattr(type(value), "_fields", None) or range(len(items))
        return [(_step(key, n), item) for n, (key, item) in enumerate(zip(keys, items))]
    slots = (getattr(kind, "__slots__", ()) for kind in type(value).__mro__)
    names = [name for own in slots for name in ([own] if isinstance(own, str) else own)]
    held = {**(attributes_of(value) or {})}
    for name in (name for name in names if not name.startswith("__")):
        with suppress(AttributeError):
            held[name] = object.__getattribute__(value, name)
    return _items(held)


def _step(key: object, place: int) -> str:
    if isinstance(key, str):
        return f".{key}"
    text = repr(key)
    # If a key's repr has an address or tensor values, it differs between processes. Use the key's
    # position instead.
    return f"[{place if ' at 0x' in text or 'tensor(' in text else text}]"
