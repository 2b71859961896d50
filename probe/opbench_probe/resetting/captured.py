"""Finds a callable's inputs, which are the tensors that it captures, in a reproducible order."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import torch

from opbench_probe.runtime.tensors import contents_of, tensors_in

Scope = dict[str, Any]


def captured(call: object, scopes: Sequence[Scope]) -> list[torch.Tensor]:
    """List the tensors that a callable reaches through its closure, arguments and globals.

    Only the globals in `scopes` are searched. A library's globals hold caches, whose tensors are
    not inputs and vary from run to run.
    """
    seen: dict[int, object] = {}
    pending, found = [call], []
    while pending:
        if id(value := pending.pop()) not in seen:
            seen[id(value)] = value
            if isinstance(value, (torch.Tensor, torch.nn.Module)):
                found.append(value)
            else:
                pending += reversed([*_held_by(value, scopes)])
    return tensors_in(found)


def names_in(code: CodeType) -> Iterator[str]:
    """Yield the globals and attributes that the code names, also in its inner functions."""
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from names_in(inner)


def _held_by(value: Any, scopes: Sequence[Scope]) -> Iterator[object]:
    if isinstance(value, (list, tuple, dict)):
        yield from contents_of(value)
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, (MethodType, BuiltinMethodType)):
        yield from (value.__self__, getattr(value, "__func__", None))
    elif isinstance(value, FunctionType):
        yield from (value.__defaults__, value.__kwdefaults__)
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # The closure variable has no value yet.
                yield cell.cell_contents
        if any(value.__globals__ is scope for scope in scopes):
            yield from map(value.__globals__.get, names_in(value.__code__))
    elif _is_a_record(value, scopes):
        yield getattr(value, "__dict__", None)


def _is_a_record(value: object, scopes: Sequence[Scope]) -> bool:
    kind = type(value)
    is_own = any(kind.__module__ == scope.get("__name__") for scope in scopes)
    return is_own or kind is SimpleNamespace or hasattr(kind, "__dataclass_fields__")
