"""Declares the cases of Triton's `perf_report`: a config per x value, a variant per plot line."""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from opbench_probe.base.aliases import real_variant
from opbench_probe.functions import holding
from opbench_probe.functions.callers import IsOwn, own_code
from opbench_probe.functions.calls import subclass
from opbench_probe.functions.circumstances import is_provider_name
from opbench_probe.functions.foreign import Foreign, device_of
from opbench_probe.functions.intercepting import INVENTED_MS, Listener, TimedCall, listening
from opbench_probe.functions.labels import slug
from opbench_probe.registering import registry
from opbench_probe.registering.registry import Config, without_addresses
from opbench_probe.resetting.captured import Scope
from opbench_probe.runtime.devices import devices_at_hand
from opbench_probe.runtime.seeding import seed_all
from opbench_probe.sheltering import shelter

# Identifies a timer call by the line numbers on its stack, and by how many earlier calls had the
# same stack. Its index among all calls would not be stable, because the number of trials that an
# autotuner makes may depend on their times.
_Place = tuple[list[int], int]


class Report(Foreign):
    _reaches_rivals = True
    _lines: dict[str, Callable[..., object]]
    _row_names: list[str]
    _is_own: IsOwn

    def init(self, **values: Any) -> None:
        if not self._naming:
            row = {name: values[name] for name in self._row_names}
            key = type(self), self._variant, repr(row)
            line = self._lines[real_variant(self._variant, self._lines)]
            self.take(_timed_by(key, type(self)._is_own, line, row))

    def variant_names(self) -> list[str]:
        return [*self._lines]


def declare_report(mark: Any, more: dict[str, Any], module: Scope, path: Path) -> list[Config]:
    """Register the plots of a `perf_report`, and return the new configs.

    `more` holds the keyword arguments that the report's `run` passes on to its function.
    """
    declared, plots = len(registry.CONFIGS), mark.benchmarks
    is_own = own_code(path, module, getattr(mark.fn, "__globals__", {}))
    for plot in plots if isinstance(plots, (list, tuple)) else [plots]:
        _declare_plot(mark.fn, plot, more, module, is_own)
    return registry.CONFIGS[declared:]


def is_of_the_same_run(one: Config, other: Config) -> bool:
    are_reports = issubclass(one.benchmark, Report) and issubclass(other.benchmark, Report)
    return are_reports and one.benchmark._places == other.benchmark._places


def _declare_plot(
    function: Any, plot: Any, more: dict[str, Any], module: Scope, is_own: IsOwn
) -> None:
    lines = {
        str(line): functools.partial(function, **{plot.line_arg: line}, **plot.args, **more)
        for line in plot.line_vals
    }
    names, rows = list(plot.x_names), []
    for x in plot.x_vals:
        rows.append(dict(zip(names, x if isinstance(x, (list, tuple)) else [x] * len(names))))
    device = "cpu"
    # With several devices, only calling the function shows which one it uses.
    if rows and lines and len(at_hand := devices_at_hand()) > 1:
        device = at_hand[-1]
        with suppress(Exception), holding.staying(None):
            device = device_of(_timed_by(None, is_own, next(iter(lines.values())), rows[0]))
    fixed = {k: v for k, v in more.items() if isinstance(v, (str, int, float, torch.dtype))}
    op = slug(shelter.without_scratch(plot.plot_name or "")) or function.__name__
    how = {"_is_own": is_own, "_are_providers": is_provider_name(plot.line_arg)}
    own = subclass(op, Report, _lines=lines, _row_names=names, **how)
    configs = [[{**row, **fixed, "device": device, "tags": "short"}] for row in rows]
    registry.register(configs, own, "forward", module=module)


def _timed_by(
    key: object, is_own: IsOwn, line: Callable[..., object], row: dict[str, Any]
) -> TimedCall:
    """Run the function of one plot line for one row, and return the call whose time it reports.

    If the function makes several timer calls, the wanted one is found by reporting a longer time to
    each in turn, and seeing which of them changes the function's result.
    """

    def result_if(told: Callable[[_Place, TimedCall], float | None]) -> tuple[str, list[_Place]]:
        """Run the function with timers that report what `told` returns.

        Return the `repr` of its result, and the places of its timer calls.
        """
        places: list[_Place] = []
        depth = len(_lines_on_the_stack())

        def on_call(timed: TimedCall, _: object) -> float | None:
            lines = _lines_on_the_stack()[depth:]
            places.append((lines, sum(lines == earlier for earlier, _ in places)))
            return told(places[-1], timed)

        with listening(Listener(is_own, on_call)):
            return repr(line(**row)), places

    def run(stop: holding.Stop) -> None:
        result, calls = result_if(lambda *_: None)
        if len(calls) > 1:
            # An autotuner got real times in that run, and may now have cached its choice.
            result, calls = result_if(lambda *_: INVENTED_MS)
        wanted = calls
        if len(calls) > 1:  # The function may ignore the results of some timer calls.
            wanted = [n for n in wanted if result_if(functools.partial(_slower, n))[0] != result]
        if len(wanted) != 1:
            found = f"returns {len(wanted)} timings" if calls else "calls no timer"
            raise RuntimeError(
                f"the perf_report function {found} for this plot line; "
                "it must return the time of exactly one do_bench or Timer call"
            )
        # Every plot line gets the same random inputs for this row, whatever ran earlier.
        seed_all(without_addresses(repr(row)))
        result_if(lambda place, timed: stop(timed) if place == wanted[0] else None)

    timed: TimedCall = holding.reach(key, run)
    return timed


def _lines_on_the_stack() -> list[int]:
    return [line for _, line in traceback.walk_stack(sys._getframe(1))][::-1]


def _slower(wanted: _Place, place: _Place, _: TimedCall) -> float:
    return INVENTED_MS * (7 if place == wanted else 1)
