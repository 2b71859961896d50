"""Finds the tensors and numbers in a call's result, whatever holds them."""

from __future__ import annotations

import dataclasses
from collections import UserDict
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import torch

from opbench_probe.runtime.tensors import attributes_of, contents_of, tensors_in

_MOST_OBJECTS_DEEP = 4  # Beyond that, an object leads into a library and not to a result.
_NO_RESULTS = str, bytes, type, FunctionType, ModuleType, torch.nn.Module


class Leaf(NamedTuple):
    value: Any  # A tensor, an array or a number.
    path: str = ""  # Such as "[0].logits".
    is_ordered: bool = True  # Only lists and tuples lead to it.
    objects_deep: int = 0  # The objects on its way whose attributes may be private.


def leaves_of(result: object) -> list[Leaf]:
    return [*_walk(Leaf(result), ())]


def result_tensors(result: object) -> list[torch.Tensor]:
    """List each of its tensors once, but for those that only an object of a library holds."""
    return tensors_in([leaf.value for leaf in leaves_of(result) if not leaf.objects_deep])


def _walk(at: Leaf, above: tuple[int, ...]) -> Iterator[Leaf]:
    value = at.value.data if isinstance(at.value, UserDict) else at.value
    if isinstance(value, torch.Tensor) or hasattr(type(value), "__array_interface__"):
        yield at
    elif isinstance(value, (bool, int, float, complex)):
        yield from [] if at.objects_deep else [at]
    elif id(value) not in above and not isinstance(value, _NO_RESULTS):
        is_ordered = isinstance(value, (list, tuple)) and not hasattr(type(value), "_fields")
        is_record = isinstance(value, (dict, tuple, SimpleNamespace)) or dataclasses.is_dataclass(
            value
        )
        depth = at.objects_deep + (not (is_ordered or is_record))
        for step, item in _items(value) if depth <= _MOST_OBJECTS_DEEP else ():
            inner = Leaf(item, at.path + step, at.is_ordered and is_ordered, depth)
            yield from _walk(inner, (*above, id(value)))


def _items(value: Any) -> list[tuple[str, object]]:
    """A key and an attribute of one name are the same step."""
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
    # What shows its address, or its values, has no name that another process would know.
    return f"[{place if ' at 0x' in text or 'tensor(' in text else text}]"
