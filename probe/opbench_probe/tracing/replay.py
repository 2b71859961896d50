"""Finds a traced call's operator in the installed torch, and generates inputs for it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from opbench_probe.runtime.failures import Unsupported
from opbench_probe.tracing import indices
from opbench_probe.tracing.literals import Spec, decode
from opbench_probe.tracing.trace_file import TracedCall

# The range of random floats. Roots, logarithms and inverse sines are defined in it, and its values
# stay within (0.1, 0.9) when rounded to 16 bits.
_FLOATS = (0.11, 0.89)
# The operators of torch 1.10 take a memory format as its index in this tuple.
_MEMORY_FORMATS = (
    torch.contiguous_format,
    torch.preserve_format,
    torch.channels_last,
    torch.channels_last_3d,
)


def short_name(operator: str) -> str:
    """Shorten `aten::add.Tensor` to `add`. A custom operator keeps its namespace."""
    return operator.partition(".")[0].removeprefix("aten::")


def import_advice(operator: str) -> str:
    return f"import the library that defines {short_name(operator)} at the top of the trace"


def find_operator(call: TracedCall) -> Callable[..., Any]:
    name, _, overload = call.operator.partition(".")
    namespace, _, op = name.partition("::")
    schemas = [
        s for s in torch._C._jit_get_schemas_for_operator(name) if s.overload_name == overload
    ]
    if not schemas and namespace != "aten":
        raise Unsupported(f"this custom operator is not loaded: {import_advice(name)}")
    if not schemas:
        raise Unsupported(f"torch {torch.__version__} has no {call.operator}")
    known = [argument.name for argument in schemas[0].arguments]
    if [*call.positional] != known[: len(call.positional)] or not set(call.keywords) <= set(known):
        raise Unsupported(f"{call.operator} takes different arguments in torch {torch.__version__}")
    overloads = getattr(getattr(torch.ops, namespace), op)
    # Torch 1.10 has no object for an overload, and picks one by the arguments.
    found: Callable[..., Any] = getattr(overloads, overload or "default", overloads)
    return found


def make_inputs(call: TracedCall) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the call's positional and keyword arguments by name, with random tensors."""
    op = short_name(call.operator).removesuffix("_")
    specs = {name: decode(value) for name, value in {**call.positional, **call.keywords}.items()}

    def make(name: str, value: Any) -> Any:
        if isinstance(value, Spec):
            inexact = value.dtype.is_floating_point or value.dtype.is_complex
            return _tensor(value, None if inexact else indices.content_of(op, name, value, specs))
        if isinstance(value, torch.memory_format) and not hasattr(torch._ops, "OpOverload"):
            return _MEMORY_FORMATS.index(value)
        if not isinstance(value, list):
            return value
        if name == "indices" and "self" in specs and "index" in op and "::" not in op:
            contents = indices.contents_of_subscripts(specs)
            return [spec and _tensor(spec, content) for spec, content in zip(value, contents)]
        return [make(name, item) for item in value]

    positional = {name: make(name, specs[name]) for name in call.positional}
    return positional, {name: make(name, specs[name]) for name in call.keywords}


def _tensor(spec: Spec, content: indices.Content | None) -> torch.Tensor:
    dtype, shape, strides, device = spec
    reach = 1 + sum((size - 1) * step for size, step in zip(shape, strides)) if all(shape) else 0
    if content is None:
        drawn_as = dtype if dtype.is_complex or dtype == torch.float64 else torch.float32
        memory = torch.empty(reach, dtype=drawn_as).uniform_(*_FLOATS)
    elif isinstance(content, indices.Between):
        high = content.high if dtype == torch.bool else min(content.high, torch.iinfo(dtype).max)
        memory = torch.randint(content.low, high, (reach,))
    else:
        memory = torch.zeros(reach, dtype=torch.int64)
        if reach:
            distinct = [size if step else 1 for size, step in zip(shape, strides)]
            values = _pattern(content, math.prod(distinct), math.prod(shape))
            memory.as_strided(distinct, strides).copy_(values.view(distinct))
    return memory.to(device, dtype).as_strided(shape, strides).detach()


def _pattern(content: indices.Ramp | indices.Split, distinct: int, size: int) -> torch.Tensor:
    if isinstance(content, indices.Ramp):
        scaled = torch.arange(distinct) * content.rise
        return scaled.div(max(content.run, 1), rounding_mode="floor")
    each, rest = divmod(content.total * distinct // size, distinct)
    return each + (torch.randperm(distinct) < rest)
