"""Stands in for Triton's and torch's timers, and hands on what they are given to time."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

import torch

from opbench_probe.functions.captured import Scope
from opbench_probe.functions.statements import as_call, scope_after
from opbench_probe.workload import Call

_INVENTED_MS = 1.0
_TUNERS = ("triton.runtime", "torch._inductor")  # They time for themselves, and need the truth.


@dataclass(frozen=True)
class TimedCall:
    call: Call
    scopes: list[Scope]
    label: str = ""  # The name that its author has given it.
    params: dict[str, str] = field(default_factory=dict)
    before: Call | None = None


@dataclass(frozen=True)
class Listener:
    timed: Callable[[TimedCall], float | None]  # It may say which time to answer with.
    report: Callable[[Any, dict[str, Any] | None], None] = lambda *_: None  # Made, or run.


_listeners: list[Listener] = []
_patched: set[str] = set()


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Within the block no timer times: each tells the listener, and answers with a fixed time."""
    if _Patcher not in sys.meta_path:
        finder: Any = _Patcher
        sys.meta_path.insert(0, finder)
        for name in _PATCHES.keys() & sys.modules.keys():
            _patch(sys.modules[name])
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


class _Patcher:
    """Patches a module once it is imported. A script may set Triton's variables before that."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: object = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name in _PATCHES else None
        if spec:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                _patch(module)

            spec.loader.exec_module = execute_and_patch
        return spec


def _patch(module: ModuleType) -> None:
    if module.__name__ not in _patched:
        _patched.add(module.__name__)
        _PATCHES[module.__name__](module)


def _replace(owner: Any, name: str, stand_in: Callable[..., Any]) -> None:
    """The stand-in gets the caller's globals, and the arguments by name."""
    if not (real := getattr(owner, name, None)):
        return

    @functools.wraps(real)
    def either(*args: Any, **kwargs: Any) -> Any:
        if not _listeners or _is_tuning():
            return real(*args, **kwargs)
        given = inspect.signature(real).bind(*args, **kwargs).arguments
        return stand_in(sys._getframe(1).f_globals, given)

    setattr(owner, name, either)


def _is_tuning() -> bool:
    frame: Any = sys._getframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith(_TUNERS):
        frame = frame.f_back
    return bool(frame)


def _patch_triton(testing: Any) -> None:
    def do_bench(scope: Scope, given: dict[str, Any]) -> object:
        call, tensors = given["fn"], given.get("grad_to_none") or ()

        def drop_gradients() -> None:
            for tensor in tensors:
                tensor.grad = None

        scopes = [scope, getattr(call, "__globals__", {})]
        timed = TimedCall(call, scopes, before=drop_gradients if tensors else None)
        time_ms = _listeners[-1].timed(timed) or _INVENTED_MS
        if len(quantiles := given.get("quantiles") or ()) > 1:
            return [time_ms for _ in quantiles]
        return [time_ms] if given.get("return_mode") == "all" else time_ms

    def run(_: Scope, given: dict[str, Any]) -> None:
        _listeners[-1].report(given["self"], given.get("kwargs", {}))

    def make(mark: Any, *arguments: object) -> None:
        make_mark(mark, *arguments)
        if _listeners:
            _listeners[-1].report(mark, None)

    for name in [name for name in vars(testing) if name.startswith("do_bench")]:
        _replace(testing, name, do_bench)
    _replace(testing.Mark, "run", run)
    make_mark, testing.Mark.__init__ = testing.Mark.__init__, make


def _patch_timer(timer: Any) -> None:
    def measure(scope: Scope, given: dict[str, Any]) -> object:
        own = given["self"]
        task = own._task_spec
        if own._language.name != "PYTHON":
            raise ValueError("a Timer of C++ statements cannot be timed by opbench")
        if "_told_ms" not in vars(own):  # A second measurement of it is no second case.
            names = scope_after(task.setup, own._globals)
            words = " ".join(filter(None, [task.sub_label, task.description, task.env]))
            params = {"label": words} if words else {}
            params |= {"threads": "all"} if task.num_threads > torch.get_num_threads() else {}
            call = as_call(task.stmt, names)
            timed = TimedCall(call, [names, scope], task.label or "", params)
            own._told_ms = _listeners[-1].timed(timed) or _INVENTED_MS
        common = importlib.import_module("torch.utils.benchmark.utils.common")
        return common.Measurement(1, [own._told_ms / 1e3] * 4, task)

    for name in "timeit", "blocked_autorange", "adaptive_autorange":
        _replace(timer.Timer, name, measure)


_PATCHES = {"triton.testing": _patch_triton, "torch.utils.benchmark.utils.timer": _patch_timer}
