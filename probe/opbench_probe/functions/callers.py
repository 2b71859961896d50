"""Decides whether a timer call is a script's benchmark, or a library's internal use of the timer.

A timer call is a call of `do_bench` or of a torch `Timer`. A library is any code other than the
script and its helper modules.

If the script passes a callable to a library, as in `time_it(fn, x)`, and the library times that
callable, the timer call counts as the script's. An autotuned operator also calls a timer, but that
is not a benchmark. It is told apart by its arguments: they start with tensors, and the operator
creates the callables that it times.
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

# Given a module's globals, says whether that module is the script or one of its helpers.
IsOwn = Callable[[Scope], bool]


def own_code(script: Path, *scopes: Scope) -> IsOwn:
    """Return a function that says whether a module's globals belong to the script or its helpers.

    Helpers are the top-level modules that the script imports from its project, and the files in its
    folder. If that folder is a package, its files count as a library instead, unless the folder has
    a name such as `benchmarks`. The globals in `scopes` always count as the script's.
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
    """Say whether the timer call in the frame `caller` is made by the script or on its behalf.

    `timed` holds the callable that was passed to `do_bench`, or the globals of a `Timer`.
    """
    timed = [value for value in timed if not isinstance(value, ModuleType)]
    if timed and all(_is_own_function(value, is_own) for value in timed):
        return True
    frames = [*stack_from(caller)]
    # A script may pass its own timing function to an autotuner. That function is the script's code,
    # but it calls the timer for the autotuner. So the search for the caller starts at the frame
    # that created the timed callable.
    makers = (n for n, frame in enumerate(frames) if any(_has_made(frame, one) for one in timed))
    start = next(makers, 0) if is_own(caller.f_globals) else 0
    library = [*takewhile(lambda frame: not is_own(frame.f_globals), frames[start:])]
    if not library:
        return True
    if start + len(library) == len(frames):  # No frame of the script led to this call.
        return False
    handed = _callables_handed_to(library)
    timing = [frame for frame in library if frame.f_globals is library[0].f_globals]
    held = _within([value for frame in timing for value in frame.f_locals.values()])
    return any(id(value) in handed for value in held)


def _callables_handed_to(library: list[FrameType]) -> set[int]:
    """Return the ids of the callables that the script may have asked a library to time.

    `library` holds the stack frames between the timer call and the script, innermost first, so its
    last frame is the function that the script called. That function's arguments are read from left
    to right, up to the first tensor: `time_it(fn, x)` gives `fn`, and `matmul(x, activation)` gives
    nothing. A callable that is itself running in one of the frames is left out, because it is the
    operator or the autotuner, and not what is being timed.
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
    """Yield each value, followed by the items of any list, tuple or dict, at any depth.

    With `closures`, also yield the variables that a function captures, and the function and
    arguments of a `functools.partial`.
    """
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
                with suppress(ValueError):  # The closure's variable has no value yet.
                    pending.append(cell.cell_contents)


def _is_own_function(value: object, is_own: IsOwn) -> bool:
    return isinstance(value, (FunctionType, MethodType)) and is_own(
        getattr(value, "__globals__", {})
    )


def _has_made(frame: FrameType, value: object) -> bool:
    """Say whether `value` is a function or lambda that is defined in the frame's code."""
    constants = frame.f_code.co_consts
    return isinstance(value, FunctionType) and any(one is value.__code__ for one in constants)


def stack_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _holds_a_project(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("pyproject.toml", "setup.py", ".git"))
