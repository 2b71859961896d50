"""Stands in for Triton's and torch's timers, and hands on what they are given to time."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from opbench_probe.functions.callers import IsOwn, is_for_the_script
from opbench_probe.functions.captured import Scope, captured
from opbench_probe.functions.choosing import measured_ms, will_choose
from opbench_probe.functions.statements import as_call, scope_after
from opbench_probe.patching import after_import
from opbench_probe.workload import Call

INVENTED_MS = 1.0


@dataclass(frozen=True)
class TimedCall:
    call: Call
    scopes: list[Scope]
    label: str = ""  # The name that its author has given it.
    params: dict[str, str] = field(default_factory=dict)
    before: Call | None = None


@dataclass(frozen=True)
class Listener:
    is_own: IsOwn
    timed: Callable[[TimedCall], float | None]  # It may say which time to answer with.
    report: Callable[[Any, dict[str, Any] | None], None] = lambda *_: None  # Made, or run.


_listeners: list[Listener] = []


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Within the block, the script's timers tell the listener and answer without timing."""
    _patch_timers()
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


@functools.cache
def _patch_timers() -> None:
    after_import("triton.testing", _patch_triton)
    after_import("torch.utils.benchmark.utils.timer", _patch_timer)


def _tell(timed: TimedCall, caller: FrameType) -> float:
    """Return the time to answer with. The listener may run the call, whose own timers are real."""
    listeners, _listeners[:] = [*_listeners], []
    try:
        if told_ms := listeners[-1].timed(timed):
            return told_ms
        if will_choose(caller):
            return measured_ms(timed.call, timed.before, captured(timed.call, timed.scopes))
        return INVENTED_MS
    finally:
        _listeners[:] = listeners


def _replace(
    owner: Any,
    name: str,
    stand_in: Callable[[FrameType, dict[str, Any]], Any],
    applies: Callable[[FrameType, dict[str, Any]], bool],
) -> None:
    """The stand-in and `applies` both get the caller's frame and the arguments."""
    if not (real := getattr(owner, name, None)):
        return

    @functools.wraps(real)
    def either(*args: Any, **kwargs: Any) -> Any:
        if _listeners:
            given = inspect.signature(real).bind(*args, **kwargs).arguments
            if applies(sys._getframe(1), given):
                return stand_in(sys._getframe(1), given)
        return real(*args, **kwargs)

    setattr(owner, name, either)


def _patch_triton(testing: Any) -> None:
    def do_bench(caller: FrameType, given: dict[str, Any]) -> object:
        call, tensors = given["fn"], given.get("grad_to_none") or ()

        def drop_gradients() -> None:
            for tensor in tensors:
                tensor.grad = None

        scopes = [caller.f_globals, getattr(call, "__globals__", {})]
        timed = TimedCall(call, scopes, before=drop_gradients if tensors else None)
        time_ms = _tell(timed, caller)
        if len(quantiles := given.get("quantiles") or ()) > 1:
            return [time_ms for _ in quantiles]
        return [time_ms] if given.get("return_mode") == "all" else time_ms

    def is_the_scripts(caller: FrameType, given: dict[str, Any]) -> bool:
        return is_for_the_script(caller, [given["fn"]], _listeners[-1].is_own)

    def run(_: FrameType, given: dict[str, Any]) -> None:
        _listeners[-1].report(given["self"], given.get("kwargs", {}))

    def make(mark: Any, *arguments: object) -> None:
        make_mark(mark, *arguments)
        if _listeners:
            _listeners[-1].report(mark, None)

    for name in [name for name in vars(testing) if name.startswith("do_bench")]:
        _replace(testing, name, do_bench, is_the_scripts)
    _replace(testing.Mark, "run", run, lambda *_: True)
    make_mark, testing.Mark.__init__ = testing.Mark.__init__, make


def _patch_timer(timer: Any) -> None:
    def measure(caller: FrameType, given: dict[str, Any]) -> object:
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
            timed = TimedCall(call, [names, caller.f_globals], task.label or "", params)
            own._told_ms = _tell(timed, caller)
        common = importlib.import_module("torch.utils.benchmark.utils.common")
        return common.Measurement(1, [own._told_ms / 1e3] * 4, task)

    def is_the_scripts(caller: FrameType, given: dict[str, Any]) -> bool:
        own, is_own = given["self"], _listeners[-1].is_own
        is_made_by_it = vars(own).get("_is_the_scripts", False)
        return is_made_by_it or is_for_the_script(caller, [*own._globals.values()], is_own)

    @functools.wraps(make_timer := timer.Timer.__init__)
    def make(own: Any, *args: Any, **kwargs: Any) -> None:
        """A script may make its timers, and leave it to a library to run them."""
        make_timer(own, *args, **kwargs)
        own._is_the_scripts = bool(_listeners) and is_the_scripts(sys._getframe(1), {"self": own})

    timer.Timer.__init__ = make
    for name in "timeit", "blocked_autorange", "adaptive_autorange":
        _replace(timer.Timer, name, measure, is_the_scripts)
