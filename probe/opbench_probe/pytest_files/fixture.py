"""Replaces pytest-benchmark's `benchmark` fixture with one that passes the callable to opbench."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from opbench_probe.functions.intercepting import TimedCall
from opbench_probe.runtime.seeding import seed_all
from opbench_probe.runtime.workload import Call

OnCall = Callable[[TimedCall], object]
Arguments = tuple[Sequence[Any], Mapping[str, Any]]

# The arguments that the latest `setup` returned. They are kept in this module so that the search
# for a benchmark's state does not mistake them for inputs to restore.
_made: list[Arguments] = []


class EndOfTest(BaseException):
    """Ends a test that reads `benchmark.stats`, so that it cannot save made-up timings."""


class Benchmark:
    enabled, disabled, skipped = True, False, False

    def __init__(self, item: Any, on_call: OnCall) -> None:
        self._item, self._on_call, self._is_used = item, on_call, False
        self.name, self.fullname, self.group = item.name, item.nodeid, group_of(item)
        callspec = getattr(item, "callspec", None)
        self.param: str | None = callspec and callspec.id
        self.params: dict[str, object] | None = callspec and callspec.params
        self.extra_info: dict[str, object] = {}

    def __call__(
        self, function_to_benchmark: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        return self._time(functools.partial(function_to_benchmark, *args, **kwargs))

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Callable[[], Arguments | None] | None = None,
        teardown: Callable[..., object] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        """Time `target`, running `setup` and `teardown` untimed around each call.

        `rounds`, `warmup_rounds` and `iterations` are ignored: opbench chooses the number of calls.
        """
        if not (setup or teardown):
            return self(target, *args, **kwargs or {})

        def before() -> None:
            if _made and teardown:
                teardown(*_made[0][0], **_made[0][1])
            seed_all("setup")  # Seed, so that two builds are checked on the same inputs.
            _made[:] = [(setup and setup()) or (args, kwargs or {})]

        def call(_first: object) -> Any:
            return target(*_made[0][0], **_made[0][1])

        _made.clear()
        before()
        try:
            # `call` ignores this argument. It is bound so that opbench finds the shapes and device.
            return self._time(functools.partial(call, _made[0]), before)
        finally:
            last = _made.pop()
            if teardown:
                teardown(*last[0], **last[1])

    @property
    def stats(self) -> NoReturn:
        raise EndOfTest

    def _time(self, call: Call, before: Call | None = None) -> Any:
        if self._is_used:
            raise RuntimeError("the fixture `benchmark` can be used only once in a test")
        self._is_used = True
        scopes = [vars(self._item.module)]
        self._on_call(TimedCall(call, scopes, str(self.group or ""), before=before))
        if before:
            before()
        return call()


def group_of(item: Any) -> str | None:
    groups = (mark.kwargs.get("group") for mark in item.iter_markers("benchmark"))
    return next(map(str, filter(None, groups)), None)
