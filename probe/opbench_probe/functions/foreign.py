"""Declares what a script of another harness times: single calls, and Triton's reports."""

from __future__ import annotations

import functools
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from opbench_probe import registry
from opbench_probe.aliases import real_variant
from opbench_probe.devices import devices_at_hand, started_back_ends
from opbench_probe.failures import failure_in_words
from opbench_probe.functions import holding
from opbench_probe.functions.callers import IsOwn, own_code
from opbench_probe.functions.calls import CallBenchmark, subclass
from opbench_probe.functions.captured import captured
from opbench_probe.functions.intercepting import INVENTED_MS, Listener, TimedCall, listening
from opbench_probe.functions.labels import called_by, slug
from opbench_probe.registry import real_id, without_addresses
from opbench_probe.seeding import preserved_generators, seed_all
from opbench_probe.sheltering import shelter

_SHAPES_IN_A_NAME = 3
# The lines that lead to a timer call, and how often they have before. Its number among all calls
# would not do, since how many trials a tuner makes may depend on their times.
_Place = tuple[list[int], int]


class _Foreign(CallBenchmark):
    _shares_inputs = False

    def _take(self, timed: TimedCall) -> None:
        self.choose({self._variant: timed.call}, timed.scopes)
        self._before = timed.before


class ScriptCall(_Foreign):
    _timed: TimedCall | None  # Only if the script was stopped at it.

    def init(self, **_: object) -> None:
        if self._timed:
            self._take(self._timed)

    def variant_names(self) -> list[str]:
        return [""]


class _Report(_Foreign):
    """One plot of a `perf_report`. Its lines are the variants."""

    _lines: dict[str, Callable[..., object]]
    _row_names: list[str]
    _is_own: IsOwn

    def init(self, **values: Any) -> None:
        if not self._naming:
            row = {name: values[name] for name in self._row_names}
            key = type(self), self._variant, repr(row)
            line = self._lines[real_variant(self._variant, self._lines)]
            self._take(_timed_by(key, type(self)._is_own, line, row))

    def variant_names(self) -> list[str]:
        return [*self._lines]


class Script:
    """One run of a script as `__main__`."""

    def __init__(self, module: dict[str, Any], path: Path) -> None:
        self._module, self._path = module, path
        self._calls = Counter[str]()
        self._reports: dict[Any, list[dict[str, Any]]] = {}  # The arguments of each one's runs.
        self._wanted: tuple[str, holding.Stop] | None = None

    def run(
        self, execute: Callable[[], object], until: tuple[str, holding.Stop] | None = None
    ) -> None:
        """`until` is a config's id, and the function that holds the script at it."""
        self._wanted = until
        with listening(Listener(own_code(self._path, self._module), self._timed, self._report)):
            try:
                execute()
            except SystemExit as ended:
                if ended.code:
                    why = f"it exits with {ended.code!r} when it is run with no argument"
                    raise RuntimeError(why) from ended
            except Exception as error:
                # Most scripts save their results last, and have given all their cases by then.
                if until or not ((self._calls or self._reports) and shelter.refusal_behind(error)):
                    raise
                registry.STOPPED_EARLY[str(self._path)] = failure_in_words(error, str(self._path))
        for mark, runs in self._reports.items():
            plots = mark.benchmarks if isinstance(mark.benchmarks, (list, tuple)) else None
            for more in runs or [{}]:
                for plot in plots or [mark.benchmarks]:
                    self._declare_plot(mark.fn, plot, more)

    def _report(self, mark: Any, arguments: dict[str, Any] | None) -> None:
        self._reports.setdefault(mark, []).extend([] if arguments is None else [arguments])

    def _timed(self, timed: TimedCall) -> None:
        tensors = captured(timed.call, [*timed.scopes, self._module])
        op = slug(shelter.without_scratch(timed.label))
        op = op or called_by(timed.call, self._module, self._path) or self._path.stem
        values = {**timed.params, "inputs": _shapes(tensors), "device": _device_of(tensors)}
        values = {name: value for name, value in values.items() if value}
        key = repr((op, values))
        self._calls[key] += 1
        values |= {"call": str(self._calls[key])} if self._calls[key] > 1 else {}
        own = subclass(op, ScriptCall, _timed=None)
        registry.register([[{**values, "tags": "short"}]], own, "forward", module=self._module)
        config = registry.CONFIGS[-1]
        if self._wanted and config.config_id == real_id(config.file, self._wanted[0], True):
            scopes = [*timed.scopes, self._module]
            config.benchmark._timed = TimedCall(timed.call, scopes, before=timed.before)
            # The script goes on as it would have if this call had not been timed.
            stop, threads = self._wanted[1], torch.get_num_threads()
            with preserved_generators(started_back_ends()):
                self._wanted = stop(config), stop
            torch.set_num_threads(threads)
            config.benchmark._timed = None

    def _declare_plot(self, function: Any, plot: Any, more: dict[str, Any]) -> None:
        lines = {
            str(line): functools.partial(function, **{plot.line_arg: line}, **plot.args, **more)
            for line in plot.line_vals
        }
        names, rows = list(plot.x_names), []
        for x in plot.x_vals:
            rows.append(dict(zip(names, x if isinstance(x, (list, tuple)) else [x] * len(names))))
        is_own = own_code(self._path, self._module, getattr(function, "__globals__", {}))
        device = "cpu"
        if rows and lines and len(at_hand := devices_at_hand()) > 1:  # Only a call can tell.
            device = at_hand[-1]
            with suppress(Exception), holding.staying(None):
                timed = _timed_by(None, is_own, next(iter(lines.values())), rows[0])
                device = _device_of(captured(timed.call, timed.scopes))
        fixed = {k: v for k, v in more.items() if isinstance(v, (str, int, float, torch.dtype))}
        op = slug(shelter.without_scratch(plot.plot_name or "")) or function.__name__
        own = subclass(op, _Report, _lines=lines, _row_names=names, _is_own=is_own)
        configs = [[{**row, **fixed, "device": device, "tags": "short"}] for row in rows]
        registry.register(configs, own, "forward", module=self._module)


def _timed_by(
    key: object, is_own: IsOwn, line: Callable[..., object], row: dict[str, Any]
) -> TimedCall:
    """Return the call whose time the line reports."""

    def result_if(told: Callable[[_Place, TimedCall], float | None]) -> tuple[str, list[_Place]]:
        places: list[_Place] = []
        depth = len(_lines_on_the_stack())

        def hear(timed: TimedCall) -> float | None:
            lines = _lines_on_the_stack()[depth:]
            places.append((lines, sum(lines == earlier for earlier, _ in places)))
            return told(places[-1], timed)

        with listening(Listener(is_own, hear)):
            return repr(line(**row)), places

    def run(stop: holding.Stop) -> None:
        result, calls = result_if(lambda *_: None)
        if len(calls) > 1:  # A tuner has had measured times, and may have kept its choice.
            result, calls = result_if(lambda *_: INVENTED_MS)
        wanted = calls
        if len(calls) > 1:  # It may have timed some only to drop their times.
            wanted = [n for n in wanted if result_if(functools.partial(_slower, n))[0] != result]
        if len(wanted) != 1:
            found = f"reports on {len(wanted)} timings" if calls else "calls no timer"
            raise RuntimeError(
                f"for this line the function {found}; one do_bench or Timer is needed"
            )
        seed_all(without_addresses(repr(row)))  # The same for each line, whatever came before.
        result_if(lambda place, timed: stop(timed) if place == wanted[0] else None)

    timed: TimedCall = holding.reach(key, run)
    return timed


def _lines_on_the_stack() -> list[int]:
    return [line for _, line in traceback.walk_stack(sys._getframe(1))][::-1]


def _slower(wanted: _Place, place: _Place, _: TimedCall) -> float:
    return INVENTED_MS * (7 if place == wanted else 1)


def _shapes(tensors: list[torch.Tensor]) -> str:
    dense = [tensor for tensor in tensors if not getattr(tensor, "is_nested", False)][
        :_SHAPES_IN_A_NAME
    ]
    dtypes = [str(t.dtype).removeprefix("torch.") for t in dense[:1] if t.dtype != torch.float32]
    return "_".join([*("x".join(map(str, tensor.shape)) or "1" for tensor in dense), *dtypes])


def _device_of(tensors: list[torch.Tensor]) -> str:
    return next((t.device.type for t in tensors if t.device.type not in ("cpu", "meta")), "cpu")
