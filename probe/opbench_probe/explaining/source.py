"""Writes a recorded call to torch or to a library, with its arguments, as Python source code."""

from __future__ import annotations

import enum
import functools
import math
import re
import sys
from types import FunctionType
from typing import Any

import torch

from opbench_probe.explaining.library_calls import LibraryCall, public_name
from opbench_probe.runtime.failures import Unsupported
from opbench_probe.runtime.tensors import attributes_of

_NAMESPACES = ["torch", "torch.nn.functional", "torch.autograd"]
_NAMESPACES += ["torch._C._nn", "torch._C._sparse", "torch._VF"]
# Integer tensors of up to this many elements are written out exactly, because random values would
# not be valid offsets or lengths.
_SPELT_OUT = 64
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format, torch.qscheme, torch.Size)


def is_named(value: object) -> bool:
    """Say whether the reproducer keeps this value in a variable, instead of writing a literal."""
    if isinstance(value, (torch.Tensor, torch.ScriptObject, torch.nn.Module)):
        return True
    package = type(value).__module__.partition(".")[0]
    return not (isinstance(value, (enum.Enum, type)) or package in ("builtins", "numpy", "torch"))


class Names(dict[int, str]):
    """Maps the `id()` of each tensor and object to its variable's name in the reproducer."""

    def __init__(self) -> None:
        # Lines that create the tensors which no recorded call returned.
        self.stand_ins: list[str] = []
        self.modules: dict[str, None] = {}  # The modules to import, apart from torch.
        # By `id()`: an expression for a part of a variable, such as `t0.weight`.
        self._parts: dict[int, str] = {}

    def bind(self, result: Any) -> str:
        if isinstance(result, (list, tuple)):
            return f"[{', '.join(map(self.bind, result))}]"
        if id(result) in self or not (is_named(result) or isinstance(result, dict)):
            return "_"
        name = self[id(result)] = f"t{len(self)}"
        if isinstance(result, torch.nn.Module):
            for path, tensor in (*result.named_parameters(), *result.named_buffers()):
                self._parts[id(tensor)] = name + re.sub(r"\.(\d+)", r"[\1]", f".{path}")
        elif isinstance(result, dict):
            self._parts |= {id(v): f"{name}[{k!r}]" for k, v in dict.items(result)}
        elif not isinstance(result, (torch.Tensor, torch.ScriptObject)):
            attributes = attributes_of(result) or {}
            self._parts |= {id(v): f"{name}.{k}" for k, v in attributes.items()}
        return name

    def imported(self, path: str) -> str:
        """Add the module that contains the dotted name `path` to the imports, and return `path`."""
        parts = path.split(".")
        above = (".".join(parts[:depth]) for depth in range(len(parts) - 1, 0, -1))
        if parts[0] != "torch":
            self.modules[next(module for module in above if module in sys.modules)] = None
        return path

    def literal(self, value: Any) -> str:
        if is_named(value) and id(value) in self._parts and id(value) not in self:
            return self._parts[id(value)]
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
        if type(value) is dict:
            pairs = (f"{self.literal(key)}: {self.literal(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, enum.Enum):
            return f"{self.literal(type(value))}.{value.name}"
        if isinstance(value, (type, FunctionType)):
            return self.imported(public_name(value))
        if type(value).__module__ == "numpy":
            return self.literal(value.tolist())
        kind = type(value).__name__
        raise Unsupported(f"an argument of type {kind} cannot be written as Python source")


def expression(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], names: Names) -> str:
    words = [*map(names.literal, args), *(f"{k}={names.literal(v)}" for k, v in kwargs.items())]
    if isinstance(function, LibraryCall):
        return _of_a_library(function, words, names)
    name = _name(function)
    if not name.startswith("torch.Tensor."):
        return f"{name}({', '.join(words)})"
    member, _, access = name.removeprefix("torch.Tensor.").partition(".")
    if access:
        return f"{words[0]}.{member}" + (f" = {words[1]}" if access == "__set__" else "")
    if member == "__getitem__":
        return f"{words[0]}[{words[1]}]"
    return f"{words[0]}.{member}({', '.join(words[1:])})"


def _of_a_library(call: LibraryCall, words: list[str], names: Names) -> str:
    if not call.path:
        raise Unsupported("the case calls a library function that cannot be imported by name")
    if not call.path.startswith("."):
        return f"{names.imported(call.path)}({', '.join(words)})"
    member = words[0] + call.path.removesuffix(".__call__")
    return member if call.is_a_property else f"{member}({', '.join(words[1:])})"


def _name(function: Any) -> str:
    if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return f"torch.ops.{function}"
    own = getattr(function, "__name__", "")
    for namespace in (*_NAMESPACES, "torch.Tensor"):
        if (
            getattr(functools.reduce(getattr, namespace.split(".")[1:], torch), own, None)
            is function
        ):
            return f"{namespace}.{own}"
    if name := torch.overrides.resolve_name(function):
        return str(name)
    raise Unsupported(f"{own or function} is not a torch function")


def _stand_in(tensor: torch.Tensor) -> str:
    """Return source code that creates a tensor with the same dtype, shape and strides.

    The values are random within the same range. Small integer tensors keep their exact values.
    """
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise Unsupported(
            "the case has a sparse, quantized or nested input whose creation was not recorded"
        )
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
