"""Python's words for a call of torch and for its arguments."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

from opbench_probe.failures import Unsupported

_HOMES = ["torch", "torch.nn.functional", "torch.autograd"]
_HOMES += ["torch._C._nn", "torch._C._sparse", "torch._VF"]
_SPELT_OUT = 64  # Elements. Offsets and lengths are valid only as they are.
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format, torch.qscheme, torch.Size)


class Names(dict[int, str]):
    """A variable for each tensor, by its id."""

    def __init__(self) -> None:
        self.stand_ins: list[str] = []  # The lines for those that no recorded call has made.

    def bind(self, result: Any) -> str:
        if isinstance(result, (list, tuple)):
            return f"[{', '.join(map(self.bind, result))}]"
        if isinstance(result, (torch.Tensor, torch.ScriptObject)) and id(result) not in self:
            return self.setdefault(id(result), f"t{len(self)}")
        return "_"

    def literal(self, value: Any) -> str:
        if isinstance(value, torch.Tensor) and id(value) not in self:
            self.stand_ins.append(f"{self.bind(value)} = {_stand_in(value)}")
        if id(value) in self:
            return self[id(value)]
        if isinstance(value, _CONSTANTS) or value is None or type(value) in (bool, int, str):
            return repr(value)
        if isinstance(value, (list, tuple)):
            items = ", ".join(map(self.literal, value))
            if isinstance(value, list):
                return f"[{items}]"
            return f"({items},)" if len(value) == 1 else f"({items})"
        if isinstance(value, float):
            return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
        if isinstance(value, (slice, complex, range, type(...))):
            return repr(value)
        if isinstance(value, torch.device):
            return repr(str(value))
        if hasattr(value, "tolist"):  # NumPy's.
            return self.literal(value.tolist())
        raise Unsupported(f"an argument of type {type(value).__name__} cannot be written down")


def expression(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], names: Names) -> str:
    words = [*map(names.literal, args), *(f"{k}={names.literal(v)}" for k, v in kwargs.items())]
    name = _name(function)
    if not name.startswith("torch.Tensor."):
        return f"{name}({', '.join(words)})"
    member, _, access = name.removeprefix("torch.Tensor.").partition(".")
    if access:
        return f"{words[0]}.{member}" + (f" = {words[1]}" if access == "__set__" else "")
    if member == "__getitem__":
        return f"{words[0]}[{words[1]}]"
    return f"{words[0]}.{member}({', '.join(words[1:])})"


def _name(function: Any) -> str:
    if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return f"torch.ops.{function}"
    own = getattr(function, "__name__", "")
    for home in (*_HOMES, "torch.Tensor"):
        if getattr(functools.reduce(getattr, home.split(".")[1:], torch), own, None) is function:
            return f"{home}.{own}"
    if name := torch.overrides.resolve_name(function):
        return str(name)
    raise Unsupported(f"{own or function} is not a function of torch's")


def _stand_in(tensor: torch.Tensor) -> str:
    """Random values in the same range, with the same dtype, shape and strides."""
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise Unsupported("it has a sparse, quantized or nested input that no recorded call made")
    values, shape = tensor.detach(), tuple(tensor.shape)
    options = f"dtype={tensor.dtype}"
    if not tensor.is_cpu:
        options += f", device={str(tensor.device)!r}"
    fractional = tensor.is_floating_point() or tensor.is_complex()
    if not tensor.numel() or (tensor.numel() <= _SPELT_OUT and not fractional):
        return f"torch.tensor({values.flatten().tolist()}, {options}).view({shape})"
    made = f"torch.empty({shape}, {options})"
    if not tensor.is_contiguous() and 0 not in tensor.stride():
        made = f"torch.empty_strided({shape}, {tensor.stride()}, {options})"
    numbers = (values.abs() if tensor.is_complex() else values).double().nan_to_num(0, 1, -1)
    low, high = numbers.min().item(), numbers.max().item()
    fill = (
        f"uniform_({low:.3g}, {high:.3g})" if fractional else f"random_({low:.0f}, {high + 1:.0f})"
    )
    return f"{made}.{fill}.requires_grad_()" if tensor.requires_grad else f"{made}.{fill}"
