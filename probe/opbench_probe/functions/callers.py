"""Tells a timer call that a script wants from one that a library makes for itself, as to tune.

A library times for the script when the script hands it the callable, as in `time_it(fn, x)`. An
operator that tunes itself is handed tensors first, and makes its own callables.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from types import FrameType, FunctionType, MethodType, ModuleType

import torch

from opbench_probe.importing.sources import is_named_for_benchmarks, origin_of
from opbench_probe.resetting.captured import Scope
from opbench_probe.runtime.tensors import contents_of

IsOwn = Callable[[Scope], bool]  # Whether these are the globals of the script or of its helper.


def own_code(script: Path, *scopes: Scope) -> IsOwn:
    """Its helpers are the single modules that it imports from its project, and its folder's files.

    A folder that is a package is a library, unless it is named for benchmarks.
    """
    folder = script.parent.resolve()

    def is_own(scope: Scope) -> bool:
        if any(scope is own for own in scopes) or scope.get("__opbench_helper__"):
            return True
        if not (file := origin_of(scope)):
            return False
        place = Path(file).parent.resolve()
        if is_named_for_benchmarks(folder.name) and "site-packages" not in place.parts:
            return place.is_relative_to(folder) and not _holds_a_project(folder)
        return place == folder and not (folder / "__init__.py").exists()

    return is_own


def is_for_the_script(caller: FrameType, timed: Sequence[object], is_own: IsOwn) -> bool:
    """`timed` is the callable of a `do_bench`, or the values that a `Timer` is given."""
    timed = [value for value in timed if not isinstance(value, ModuleType)]
    if timed and all(_is_own_function(value, is_own) for value in timed):
        return True
    frames = [*stack_from(caller)]
    # A script may give a tuner a timer of its own, which then calls ours on the tuner's behalf.
    makers = (n for n, frame in enumerate(frames) if any(_has_made(frame, one) for one in timed))
    start = next(makers, 0) if is_own(caller.f_globals) else 0
    library = [*takewhile(lambda frame: not is_own(frame.f_globals), frames[start:])]
    if not library:
        return True
    if start + len(library) == len(frames):  # The script has not called it at all.
        return False
    handed = _callables_handed_to(library)
    timing = [frame for frame in library if frame.f_globals is library[0].f_globals]
    held = _within([value for frame in timing for value in frame.f_locals.values()])
    return any(id(value) in handed for value in held)


def _callables_handed_to(library: list[FrameType]) -> set[int]:
    """Return the ids of those among the outermost call's arguments, up to its first tensor.

    One that is running is not being timed: it is the operator, or the tuner itself.
    """
    given = inspect.getargvalues(library[-1])
    positional = library[-1].f_code.co_argcount
    names = [*given.args[:positional], given.varargs, *given.args[positional:], given.keywords]
    arguments = _within([given.locals.get(name) for name in names if name], closures=False)
    leading = takewhile(lambda value: not isinstance(value, torch.Tensor), arguments)
    running = {id(frame.f_code) for frame in library}
    running |= {id(frame.f_locals.get(name)) for frame in library for name in ("self", "cls")}
    return {
        id(value)
        for value in leading
        if callable(value)
        and running.isdisjoint([id(value), id(getattr(value, "__code__", value))])
    }


def _within(values: Iterable[object], closures: bool = True) -> Iterator[object]:
    """Yield the values in order, each followed by what it contains or closes over."""
    pending, seen = [*values][::-1], {}
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen[id(value)] = value
        yield value
        if isinstance(value, (list, tuple, dict)):
            pending += contents_of(value)[::-1]
        elif closures and isinstance(value, functools.partial):
            pending += [value.func, value.args, value.keywords]
        elif closures and isinstance(value, FunctionType):
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # It is not bound yet.
                    pending.append(cell.cell_contents)


def _is_own_function(value: object, is_own: IsOwn) -> bool:
    return isinstance(value, (FunctionType, MethodType)) and is_own(
        getattr(value, "__globals__", {})
    )


def _has_made(frame: FrameType, value: object) -> bool:
    constants = frame.f_code.co_consts
    return isinstance(value, FunctionType) and any(one is value.__code__ for one in constants)


def stack_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _holds_a_project(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("pyproject.toml", "setup.py", ".git"))
