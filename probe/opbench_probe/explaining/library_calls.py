"""Watches the calls that a benchmark makes of its libraries, but none that those make in turn."""

from __future__ import annotations

import dis
import functools
import gc
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from opbench_probe.importing.sources import origin_of
from opbench_probe.importing.uses import is_part_of_a_build
from opbench_probe.registering import registry
from opbench_probe.runtime.failures import Unsupported

_NO_LIBRARIES = ("torch", "numpy", "pytest", "_pytest", "pluggy", "__main__")
_ALIASES = {"_wrapped_call_impl": "__call__", "_call_impl": "__call__"}  # Those of a module.


class LibraryCall(NamedTuple):
    """A method has its object as its first argument."""

    path: str  # Such as "kornia.color.rgb_to_hsv", or ".forward". It is empty if there is none.
    is_a_property: bool = False
    is_torchs: bool = False  # It makes or uses one of torch's own modules.


Hear = Callable[[LibraryCall, tuple[Any, ...], dict[str, Any], Any], object]


class Watcher:
    def __init__(self, hear: Hear) -> None:
        self._hear = hear
        self._within: FrameType | None = None
        self._call: tuple[LibraryCall, tuple[Any, ...], dict[str, Any]] | None = None

    @property
    def is_within(self) -> bool:
        return self._within is not None

    @contextmanager
    def watching(self) -> Iterator[None]:
        sys.setprofile(self._note)
        try:
            yield
        finally:
            sys.setprofile(None)

    def _note(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "return" and frame is self._within:
            if self._call and not _has_raised(frame):
                call, args, kwargs = self._call
                if not call.path:  # What it has given gets a stand-in.
                    result = None
                elif frame.f_code.co_name == "__init__":
                    result, args = args[0], args[1:]
                self._hear(call, args, kwargs, result)
            self._within = None
        elif event == "call" and self._within is None and _is_watched(frame):
            self._within, self._call = frame, (LibraryCall(""), (), {})
            if frame.f_code.co_name in ("<module>", "__new__"):
                self._call = None
            else:
                with suppress(Unsupported):
                    self._call = _call_in(frame)


def public_name(value: Any) -> str:
    """Return the shortest path that leads to a function or a class. Its inner file may move."""
    parts, name = str(value.__module__).split("."), str(value.__qualname__)
    if _is_of_a_library(value.__module__) or parts[0] == "torch":
        for module in (".".join(parts[:depth]) for depth in range(1, len(parts) + 1)):
            found: Any = sys.modules.get(module)
            with suppress(AttributeError):
                found = functools.reduce(getattr, name.split("."), found)
                if value in (found, inspect.unwrap(found)):
                    return f"{module}.{name}"
    raise Unsupported(f"{name} cannot be imported from a library")


def _has_raised(frame: FrameType) -> bool:
    last = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    return not (last.startswith("RETURN") or frame.f_code.co_flags & inspect.CO_GENERATOR)


def _is_watched(frame: FrameType) -> bool:
    module, code = frame.f_globals.get("__name__", ""), frame.f_code
    if module.startswith("torch.nn.modules.") and code.co_varnames[:1] == ("self",):
        return _is_made_by_a_library(frame.f_locals.get("self"))
    return _is_of_a_library(module)


def _is_made_by_a_library(value: object) -> bool:
    """A module of the benchmark's own is looked into."""
    home = type(value).__module__
    return home.startswith("torch.nn.") or _is_of_a_library(home)


def _is_of_a_library(module: str) -> bool:
    origin = _file_in_a_build(module)
    return bool(origin) and origin not in registry.DECLARING_FILES


@functools.cache
def _file_in_a_build(module: str) -> str | None:
    origin = origin_of(getattr(sys.modules.get(module), "__dict__", {}))
    if not origin or module.partition(".")[0] in _NO_LIBRARIES or origin.endswith("conftest.py"):
        return None
    return origin if is_part_of_a_build(Path(origin)) else None


def _call_in(frame: FrameType) -> tuple[LibraryCall, tuple[Any, ...], dict[str, Any]]:
    function = _function_of(frame)
    args, kwargs = _arguments_of(function, frame.f_locals)
    name, kind = _ALIASES.get(function.__name__, function.__name__), type(args[0] if args else None)
    is_torchs = kind.__module__.startswith("torch.nn.")
    if name == "__getattr__":
        return LibraryCall(f".{args[1]}", True, is_torchs), args[:1], {}
    if name == "__init__":
        return LibraryCall(public_name(kind), is_torchs=is_torchs), args, kwargs
    if args and isinstance(args[0], type) and inspect.ismethod(getattr(args[0], name, None)):
        return LibraryCall(f"{public_name(args[0])}.{name}"), args[1:], kwargs
    member = inspect.getattr_static(kind, name, None)
    if "." in function.__qualname__ and isinstance(member, (FunctionType, property)):
        is_a_getter = isinstance(member, property) and len(args) == 1
        return LibraryCall(f".{name}", is_a_getter, is_torchs), args, kwargs
    return LibraryCall(public_name(function)), args, kwargs


def _function_of(frame: FrameType) -> Any:
    """All the functions that one decorator has wrapped share their code, but not their cells."""
    code, values = frame.f_code, frame.f_locals
    if not code.co_flags & inspect.CO_GENERATOR:
        for function in _functions_with(code):
            cells = zip(code.co_freevars, function.__closure__ or ())
            if all(values.get(name) is cell.cell_contents for name, cell in cells):
                return function
    raise Unsupported(f"{code.co_name} is not a plain function")


@functools.cache
def _functions_with(code: object) -> list[FunctionType]:
    gc.unfreeze()  # Or what was imported before the fork would not be found.
    return [one for one in gc.get_referrers(code) if isinstance(one, FunctionType)]


def _arguments_of(function: Any, values: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A default is left out, since the other build may have another."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    has_more = any(one.kind == one.VAR_POSITIONAL and values[one.name] for one in parameters)
    args, kwargs = list[Any](), dict[str, Any]()
    for one in parameters:
        value = values[one.name]
        is_by_place = has_more or one.default is one.empty or one.kind == one.POSITIONAL_ONLY
        if one.kind == one.VAR_POSITIONAL:
            args += value
        elif one.kind == one.VAR_KEYWORD:
            kwargs.update(value)
        elif is_by_place and one.kind != one.KEYWORD_ONLY:
            args.append(value)
        elif value is not one.default:
            kwargs[one.name] = value
    return tuple(args), kwargs
