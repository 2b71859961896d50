"""Patches the timers of Triton, torch and Inductor, to capture the callables that scripts time."""

from __future__ import annotations

import copy
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, cast

from opbench_probe.base.patching import after_import
from opbench_probe.base.protocol import TIMER_THREADS
from opbench_probe.functions.callers import IsOwn, is_for_the_script
from opbench_probe.functions.choosing import measured_ms, will_choose
from opbench_probe.functions.statements import as_call, scope_after
from opbench_probe.resetting.captured import Scope, captured
from opbench_probe.runtime.workload import Call

INVENTED_MS = 1.0
TIMER_MODULES = "triton.testing", "torch.utils.benchmark.utils.timer"


@dataclass(frozen=True)
class TimedCall:
    """A callable that a script or a test has passed to a timer."""

    call: Call
    scopes: list[Scope]
    label: str = ""  # The label or group that the script gave the timer.
    params: dict[str, str] = field(default_factory=dict)
    before: Call | None = None
    variant: str = ""  # The `description` of a `Timer`, if it has one.


@dataclass(frozen=True)
class Listener:
    is_own: IsOwn
    # Called for each timer call. It may return the milliseconds that the timer is to report.
    timed: Callable[[TimedCall, FrameType], float | None]
    # Called when a `perf_report` is created (with None) and when it is run (with its keywords).
    report: Callable[[Any, dict[str, Any] | None], None] = lambda *_: None


_listeners: list[Listener] = []


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Within the block, pass a script's timer calls to `listener` instead of timing them."""
    _patch_timers()
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


@functools.cache
def _patch_timers() -> None:
    after_import(TIMER_MODULES[0], _patch_triton)
    after_import(TIMER_MODULES[1], _patch_timer)
    after_import("torch._inductor.utils", _patch_inductor)
    after_import("torch._inductor.runtime.benchmarking", _patch_benchmarkers)


def _notify_listener(timed: TimedCall, caller: FrameType) -> float:
    """Pass a timer call to the listener, and return the milliseconds to report to the script.

    The patches are off meanwhile, so any timer that the callable itself uses works normally.
    """
    listeners, _listeners[:] = [*_listeners], []
    try:
        if told_ms := listeners[-1].timed(timed, caller):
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
    """Patch `owner.name` to call `stand_in` while a listener is active and `applies` is true.

    Both functions receive the caller's frame and the call's arguments by name.
    """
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


def _do_bench(caller: FrameType, given: dict[str, Any]) -> object:
    call, tensors = _callable_in(given), given.get("grad_to_none") or ()

    def drop_gradients() -> None:
        for tensor in tensors:
            tensor.grad = None

    scopes = [caller.f_globals, getattr(call, "__globals__", {})]
    arguments, keywords = given.get("fn_args", given.get("example_inputs")), given.get("fn_kwargs")
    if arguments or keywords:
        call = functools.partial(call, *arguments or (), **keywords or {})
    time_ms = _notify_listener(
        TimedCall(call, scopes, before=drop_gradients if tensors else None), caller
    )
    options = {**given, **given.get("kwargs", {})}
    if len(quantiles := options.get("quantiles") or ()) > 1:
        return [time_ms for _ in quantiles]
    return [time_ms] if options.get("return_mode") == "all" else time_ms


def _callable_in(given: dict[str, Any]) -> Any:
    return next(value for name, value in given.items() if name != "self")


def _is_the_scripts(caller: FrameType, given: dict[str, Any]) -> bool:
    return is_for_the_script(caller, [_callable_in(given)], _listeners[-1].is_own)


def _patch_triton(testing: Any) -> None:
    def run(_: FrameType, given: dict[str, Any]) -> object:
        mark = given["self"]
        # Keywords that Triton consumes, such as `diff_col`, are not passed to the benchmark.
        own = inspect.signature(getattr(mark, "_run", lambda: None)).parameters
        more = {name: value for name, value in given.get("kwargs", {}).items() if name not in own}
        listeners, _listeners[:] = [*_listeners], []
        try:
            listeners[-1].report(mark, more)
            if not given.get("return_df"):
                return None
            invented = copy.copy(mark)
            invented.fn = lambda **_: INVENTED_MS
            return invented.run(return_df=True, **given.get("kwargs", {}))
        finally:
            _listeners[:] = listeners

    def make(mark: Any, *arguments: object) -> None:
        make_mark(mark, *arguments)
        if _listeners:
            _listeners[-1].report(mark, None)

    for name in [name for name in vars(testing) if name.startswith("do_bench")]:
        _replace(testing, name, _do_bench, _is_the_scripts)
    _replace(testing.Mark, "run", run, lambda *_: True)
    make_mark, testing.Mark.__init__ = testing.Mark.__init__, make


def _patch_inductor(utils: Any) -> None:
    def in_seconds(caller: FrameType, given: dict[str, Any]) -> object:
        return cast(float, _do_bench(caller, given)) / 1e3

    for name in [name for name in vars(utils) if name.startswith("do_bench")]:
        _replace(utils, name, _do_bench, _is_the_scripts)
    for name in "timed", "print_performance":
        _replace(utils, name, in_seconds, _is_the_scripts)


def _patch_benchmarkers(module: Any) -> None:
    for kind in [value for name, value in vars(module).items() if name.endswith("Benchmarker")]:
        for name in [name for name in vars(kind) if name.startswith("benchmark")]:
            _replace(kind, name, _do_bench, _is_the_scripts)


def _patch_timer(timer: Any) -> None:
    def measure(caller: FrameType, given: dict[str, Any]) -> object:
        own = given["self"]
        task = own._task_spec
        if own._language.name != "PYTHON":
            raise ValueError("a Timer of C++ statements cannot be timed by opbench")
        if "_told_ms" not in vars(own):  # Measuring a Timer again adds no second case.
            names = scope_after(task.setup, own._globals)
            # Prefer the labels that the Timer was created with. A harness may overwrite them later,
            # for example with the GPU's name.
            named = vars(own).get("_as_made", task)
            words = " ".join(filter(None, [named.sub_label or task.sub_label, named.env]))
            params = {"label": words} if words else {}
            if task.num_threads > 1:
                params[TIMER_THREADS] = str(task.num_threads)
            timed = TimedCall(
                as_call(task.stmt, names),
                [names, caller.f_globals],
                task.label or "",
                params,
                variant=named.description or task.description or "",
            )
            own._told_ms = _notify_listener(timed, caller)
        common = importlib.import_module("torch.utils.benchmark.utils.common")
        return common.Measurement(1, [own._told_ms / 1e3] * 4, task)

    def is_the_scripts(caller: FrameType, given: dict[str, Any]) -> bool:
        own, is_own = given["self"], _listeners[-1].is_own
        is_made_by_the_script = vars(own).get("_is_the_scripts", False)
        return is_made_by_the_script or is_for_the_script(caller, [*own._globals.values()], is_own)

    @functools.wraps(make_timer := timer.Timer.__init__)
    def make(own: Any, *args: Any, **kwargs: Any) -> None:
        """Record whether the script created this Timer, since a library may run it later."""
        make_timer(own, *args, **kwargs)
        own._as_made = own._task_spec
        own._is_the_scripts = bool(_listeners) and is_the_scripts(sys._getframe(1), {"self": own})

    timer.Timer.__init__ = make
    for name in "timeit", "blocked_autorange", "adaptive_autorange":
        _replace(timer.Timer, name, measure, is_the_scripts)
