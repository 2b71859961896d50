"""Converts an operator's arguments to and from Python literals.

A value that has no literal, such as a tensor or a dtype, becomes a tuple that starts with its kind.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from opbench_probe.runtime.failures import Unsupported


class Unwritable(Exception):
    """A call cannot be stored in a trace. The message says why."""


class Spec(NamedTuple):
    """What a trace stores about a tensor. It stores no values."""

    dtype: torch.dtype
    shape: list[int]
    strides: list[int]
    device: str


def encode(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        _require_plain(value)
        # A tensor from a profile is a meta tensor, with its real device as an attribute.
        device = getattr(value, "recorded_device", value.device.type)
        return "tensor", _name(value.dtype), [*value.shape], [*value.stride()], device
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return "torch", _name(value)
    if isinstance(value, torch.device):
        return "device", value.type
    if isinstance(value, torch.Generator):  # A replay uses the seeded default generator.
        return None
    if type(value) is complex or (type(value) is float and not math.isfinite(value)):
        return type(value).__name__, repr(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise Unwritable(f"a trace cannot store an argument of type {type(value).__name__}")


def decode(literal: Any) -> Any:
    """Convert a literal back to an argument. A tensor becomes a `Spec`."""
    if isinstance(literal, list):
        return [decode(item) for item in literal]
    if not isinstance(literal, tuple):
        return literal
    kind, name, *rest = literal
    if kind in ("device", "float", "complex"):
        return {"device": torch.device, "float": float, "complex": complex}[kind](name)
    if kind not in ("tensor", "torch"):
        raise ValueError(f"{literal!r} is not an argument of a traced call")
    if not hasattr(torch, name):
        raise Unsupported(f"torch {torch.__version__} has no torch.{name}")
    return Spec(getattr(torch, name), *rest) if kind == "tensor" else getattr(torch, name)


def tagged(literal: Any, *kinds: str) -> Iterator[tuple[Any, ...]]:
    """Yield each tuple of the given kinds, such as "tensor", within nested lists and dicts."""
    if isinstance(literal, (list, dict)):
        for item in literal.values() if isinstance(literal, dict) else literal:
            yield from tagged(item, *kinds)
    elif isinstance(literal, tuple) and literal[0] in kinds:
        yield literal


def device_of(*arguments: dict[str, Any]) -> str:
    devices = (found[-1] for found in tagged([*arguments], "tensor", "device"))
    return next((device for device in devices if device != "cpu"), "cpu")


def _name(constant: object) -> str:
    return str(constant).removeprefix("torch.")


def _require_plain(tensor: torch.Tensor) -> None:
    if tensor.is_nested or tensor.is_quantized:
        kind = "nested" if tensor.is_nested else "quantized"
        raise Unwritable(f"a trace cannot store a {kind} tensor")
    if tensor.layout != torch.strided:
        raise Unwritable(f"a trace cannot store a {_name(tensor.layout)} tensor")
    # Other subclasses, such as Parameter, are plain tensors by the time they reach a kernel.
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Unwritable(f"a trace cannot store a tensor of the subclass {type(tensor).__name__}")
