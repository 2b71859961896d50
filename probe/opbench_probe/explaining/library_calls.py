"""Records the calls that a benchmark makes directly to libraries, without their nested calls."""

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

_NOT_LIBRARIES = ("torch", "numpy", "pytest", "_pytest", "pluggy", "__main__")
_ALIASES = {"_wrapped_call_impl": "__call__", "_call_impl": "__call__"}  # Internals of `nn.Module`.


class LibraryCall(NamedTuple):
    """A call to a library's function or method. A method's first argument is its object."""

    # A function such as "kornia.color.rgb_to_hsv", or a method such as ".forward". It is empty if
    # the function cannot be imported by name.
    path: str
    is_a_property: bool = False
    is_of_torch_nn: bool = False  # The call creates or uses a `torch.nn` module.


OnCall = Callable[[LibraryCall, tuple[Any, ...], dict[str, Any], Any], object]


class Watcher:
    def __init__(self, on_call: OnCall) -> None:
        self._on_call = on_call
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
                if not call.path:
                    # The call cannot be repeated, so the reproducer makes up its result.
                    result = None
                elif frame.f_code.co_name == "__init__":
                    result, args = args[0], args[1:]
                self._on_call(call, args, kwargs, result)
            self._within = None
        elif event == "call" and self._within is None and _is_watched(frame):
            self._within, self._call = frame, (LibraryCall(""), (), {})
            if frame.f_code.co_name in ("<module>", "__new__"):
                self._call = None
            else:
                with suppress(Unsupported):
                    self._call = _call_in(frame)


def public_name(value: Any) -> str:
    """Return the shortest dotted path from which the function or class can be imported.

    The shortest path is the likeliest to work in another version of the library.
    """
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
    """Say whether the object's class comes from `torch.nn` or a library, not the benchmark.

    For a module that the benchmark defines, the calls inside it are recorded instead.
    """
    module = type(value).__module__
    return module.startswith("torch.nn.") or _is_of_a_library(module)


def _is_of_a_library(module: str) -> bool:
    origin = _file_in_a_build(module)
    return bool(origin) and origin not in registry.DECLARING_FILES


@functools.cache
def _file_in_a_build(module: str) -> str | None:
    origin = origin_of(getattr(sys.modules.get(module), "__dict__", {}))
    if not origin or module.partition(".")[0] in _NOT_LIBRARIES or origin.endswith("conftest.py"):
        return None
    return origin if is_part_of_a_build(Path(origin)) else None


def _call_in(frame: FrameType) -> tuple[LibraryCall, tuple[Any, ...], dict[str, Any]]:
    function = _function_of(frame)
    args, kwargs = _arguments_of(function, frame.f_locals)
    name, kind = _ALIASES.get(function.__name__, function.__name__), type(args[0] if args else None)
    is_of_torch_nn = kind.__module__.startswith("torch.nn.")
    if name == "__getattr__":
        return LibraryCall(f".{args[1]}", True, is_of_torch_nn), args[:1], {}
    if name == "__init__":
        return LibraryCall(public_name(kind), is_of_torch_nn=is_of_torch_nn), args, kwargs
    if args and isinstance(args[0], type) and inspect.ismethod(getattr(args[0], name, None)):
        return LibraryCall(f"{public_name(args[0])}.{name}"), args[1:], kwargs
    member = inspect.getattr_static(kind, name, None)
    if "." in function.__qualname__ and isinstance(member, (FunctionType, property)):
        is_a_getter = isinstance(member, property) and len(args) == 1
        return LibraryCall(f".{name}", is_a_getter, is_of_torch_nn), args, kwargs
    return LibraryCall(public_name(function)), args, kwargs


def _function_of(frame: FrameType) -> Any:
    """Find the function object that is running in the frame.

    All the wrappers that one decorator creates share a code object, so their closures are compared.
    """
    code, values = frame.f_code, frame.f_locals
    if not code.co_flags & inspect.CO_GENERATOR:
        for function in _functions_with(code):
            cells = zip(code.co_freevars, function.__closure__ or ())
            if all(values.get(name) is cell.cell_contents for name, cell in cells):
                return function
    raise Unsupported(f"{code.co_name} is not a plain function")


@functools.cache
def _functions_with(code: object) -> list[FunctionType]:
    gc.unfreeze()  # `get_referrers` skips frozen objects, such as those from before the fork.
    return [one for one in gc.get_referrers(code) if isinstance(one, FunctionType)]


def _arguments_of(function: Any, values: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Rebuild a call's positional and keyword arguments from its local variables, `values`.

    Arguments that have their default value are left out, so that each build uses its own default.
    """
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
