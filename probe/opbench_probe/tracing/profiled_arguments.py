"""Finds the overload of a profiler event, and rebuilds the arguments that `Recorder` would see."""

from __future__ import annotations

import functools
from typing import Any

import torch

from opbench_probe.tracing.literals import Unwritable
from opbench_probe.tracing.profiles import UNRECORDED, Event, ProfiledTensor

_DTYPES = {
    "unsigned char": "uint8",
    "signed char": "int8",
    "short int": "int16",
    "short": "int16",
    "int": "int32",
    "long int": "int64",
    "long": "int64",
    "long long": "int64",
    "c10::Half": "float16",
    "c10::complex<float>": "complex64",
    "c10::complex<double>": "complex128",
}
# A profile records these enums as numbers. Each text lists the names in the order of their numbers.
_NUMBERED = {
    "ScalarType": "uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 "
    "complex128 bool qint8 quint8 qint32 bfloat16 quint4x2 quint2x4 bits1x8 bits2x4 bits4x2 bits8 "
    "bits16 float8_e5m2 float8_e4m3fn float8_e5m2fnuz float8_e4m3fnuz uint16 uint32 uint64",
    "Layout": "strided sparse_coo sparse_csr _mkldnn sparse_csc sparse_bsr sparse_bsc jagged",
    "MemoryFormat": "contiguous_format preserve_format channels_last channels_last_3d",
}
_FITTING: dict[str, tuple[type, ...]] = {
    "Tensor": (ProfiledTensor,),
    "int": (int,),
    "float": (float, int),
    "bool": (bool,),
    "number": (bool, int, float),
    "str": (str,),
    "Device": (str,),
}
_NUMBERS_IN_TENSORS = {torch.float64: 0.7, torch.int64: 5}  # The values that stand_ins.py uses.


@functools.cache
def overloads_of(name: str) -> list[Any]:
    """Return the schemas of an operator's dispatcher overloads, with `out=` overloads last."""
    schemas = torch._C._jit_get_schemas_for_operator(name) if "::" in name else []
    known = [one for one in schemas if torch._C._dispatch_has_kernel(full_name(one))]
    return sorted(known, key=lambda one: any(argument.is_out for argument in one.arguments))


def full_name(schema: Any) -> str:
    return ".".join(filter(None, [schema.name, schema.overload_name]))


def schema_of(event: Event) -> Any:
    """Return the schema that best fits the event's arguments, or None if none has their number."""
    inputs = event.inputs or []
    schemas = [one for one in overloads_of(event.name) if len(one.arguments) == len(inputs)]
    if named := [one for one in schemas if event.schema.startswith(f"{full_name(one)}(")]:
        return named[0]
    return max(schemas, key=lambda one: sum(map(_fits, one.arguments, inputs)), default=None)


def lacks_an_argument(schema: Any, event: Event) -> str | None:
    pairs = zip(schema.arguments, event.inputs or [])
    return next((argument.name for argument, value in pairs if not _fits(argument, value)), None)


def unrecorded_texts(schema: Any, event: Event) -> list[str]:
    pairs = zip(schema.arguments, event.inputs or [])
    return [a.name for a, value in pairs if value is UNRECORDED and _plain(a.type) == "str"]


def arguments_of(
    schema: Any, event: Event, device: str, dtype_in_lists: str
) -> tuple[list[Any], dict[str, Any]]:
    """Return the event's positional and keyword arguments, with meta tensors for its tensors.

    Defaults are left out where torch leaves them out when it calls a dispatch mode.
    """

    def made(value: Any) -> Any:
        if isinstance(value, ProfiledTensor):
            return _meta_tensor(value, device, dtype_in_lists)
        return [*map(made, value)] if isinstance(value, list) else value

    is_a_factory = not any(isinstance(one, ProfiledTensor) for one in event.inputs or [])
    positional, keywords, needed = [], {}, 0
    for argument, given in zip(schema.arguments, event.inputs or []):
        kind, value = _plain(argument.real_type), made(given)
        if given is UNRECORDED:
            value = device if kind == "Device" and is_a_factory else argument.default_value
        is_default = argument.has_default_value() and value == argument.default_value
        if value is not None and kind in _NUMBERED:
            value = _constant(kind, value)
        elif value is not None and kind == "Device":
            value = torch.device(value)
        if not argument.kwarg_only:
            positional.append(value)
            needed = needed if is_default is True else len(positional)
        elif is_default is not True:
            keywords[argument.name] = value
    return _with_plain_numbers(schema, positional[:needed]), keywords


def _plain(kind: object) -> str:
    text = str(kind)
    return text[len("Optional[") : -1] if text.startswith("Optional[") else text


def _fits(argument: Any, value: object) -> bool:
    kind = _plain(argument.type)
    if value is UNRECORDED or value is None:
        is_optional = kind != str(argument.type)
        return is_optional or (kind == "str" and argument.has_default_value())
    if kind.startswith("List["):
        fitting = _FITTING.get(_plain(kind[len("List[") : -1]), ())
        return isinstance(value, list) and all(v is None or type(v) in fitting for v in value)
    return type(value) in _FITTING.get(kind, ())


def _constant(kind: str, number: int) -> object:
    names = _NUMBERED[kind].split()
    if number >= len(names) or not hasattr(torch, names[number]):
        raise Unwritable(f"an argument is {kind} number {number}, which opbench does not know")
    return getattr(torch, names[number])


def _meta_tensor(shaped: ProfiledTensor, device: str, dtype_in_lists: str) -> torch.Tensor:
    """Make a meta tensor, marked so that `encode` stores it as a tensor on its real device."""
    name = shaped.dtype or dtype_in_lists
    dtype = getattr(torch, _DTYPES.get(name, name.removeprefix("c10::").lower()), None)
    if not isinstance(dtype, torch.dtype) or name.startswith("c10::q"):
        raise Unwritable(f"a trace cannot store a tensor of dtype {name}")
    if shaped.strides is None:
        tensor = torch.empty(shaped.shape, dtype=dtype, device="meta")
    elif len(shaped.strides) == len(shaped.shape):
        tensor = torch.empty_strided(shaped.shape, shaped.strides, dtype=dtype, device="meta")
    else:
        raise Unwritable("a trace cannot store a tensor without strides, such as a sparse tensor")
    vars(tensor)["recorded_device"] = shaped.device or device
    return tensor


def _with_plain_numbers(schema: Any, positional: list[Any]) -> list[Any]:
    """Turn a 0-dim second operand into a number: that is how a profile records `x * 2.5`."""
    if not torch._C._should_allow_numbers_as_tensors(schema.name.removeprefix("aten::")):
        return positional
    if len(positional) > 1 and torch.is_tensor(other := positional[1]) and not other.dim():
        return [positional[0], _NUMBERS_IN_TENSORS.get(other.dtype, other), *positional[2:]]
    return positional
