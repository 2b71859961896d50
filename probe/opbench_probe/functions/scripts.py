"""Runs a script of another harness, declares what it times, and stops it at a wanted call."""

from __future__ import annotations

import itertools
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from opbench_probe.base.aliases import real_variant
from opbench_probe.base.declarations import mentions_a_timer, source_of
from opbench_probe.functions import holding
from opbench_probe.functions.callers import own_code
from opbench_probe.functions.circumstances import circumstances_of
from opbench_probe.functions.intercepting import TIMER_MODULES, Listener, TimedCall, listening
from opbench_probe.functions.reports import declare_report
from opbench_probe.functions.script_calls import ScriptCall, ScriptCalls
from opbench_probe.registering import registry
from opbench_probe.registering.registry import Config, real_id
from opbench_probe.runtime.devices import started_back_ends
from opbench_probe.runtime.failures import failure_in_words
from opbench_probe.runtime.seeding import preserved_generators
from opbench_probe.sheltering import shelter

Key = tuple[str, str]  # A config's id, and a variant.


def has_reached(config: Config, wanted: Key) -> bool:
    """Say whether the script has come to that case of a config which it has declared."""
    if config.config_id != real_id(config.file, wanted[0], is_running=True):
        return False
    if not issubclass(config.benchmark, ScriptCall):
        return True
    return real_variant(wanted[1], config.benchmark._places) in config.benchmark._places


class Script:
    """One run of a script as `__main__`."""

    def __init__(self, module: dict[str, Any], path: Path) -> None:
        self._module, self._path, self._is_own = module, path, own_code(path, module)
        self._calls, self._places = ScriptCalls(module, path), itertools.count()
        self._reports: dict[Any, bool] = {}  # Whether each has been run.
        self._wanted: tuple[Key, holding.Stop] | None = None

    def run(
        self, execute: Callable[[], object], until: tuple[Key, holding.Stop] | None = None
    ) -> None:
        """`until` is a case, and the function that holds the script at it."""
        self._wanted = until
        with listening(Listener(self._is_own, self._timed, self._report)):
            try:
                execute()
            except SystemExit as ended:
                if ended.code and not self._is_another_program(ended):
                    why = f"it exits with {ended.code!r} when it is run with no argument"
                    raise RuntimeError(why) from ended
            except Exception as error:
                # Most scripts save their results last, and have given all their cases by then.
                if not until and self._has_timers and shelter.refusal_behind(error):
                    why = failure_in_words(error, str(self._path))
                    registry.STOPPED_EARLY[str(self._path)] = why
                elif not self._is_another_program(error):
                    raise
        for mark in [mark for mark, has_run in self._reports.items() if not has_run]:
            self._report(mark, {})
        self._calls.name_all()

    @property
    def _has_timers(self) -> bool:
        return bool(self._calls.declared or self._reports)

    def _is_another_program(self, error: BaseException) -> bool:
        """Say whether it imports well, has no sign of a timer, and fails only as `__main__`."""
        is_timed = self._has_timers or not sys.modules.keys().isdisjoint(TIMER_MODULES)
        before, guard, _ = source_of(self._path).partition("__main__")
        frames = traceback.walk_tb(error.__traceback__)
        line = next((line for frame, line in frames if frame.f_globals is self._module), 0)
        return (
            bool(guard)
            and line > before.count("\n")
            and not (is_timed or mentions_a_timer(self._path))
        )

    def _report(self, mark: Any, arguments: dict[str, Any] | None) -> None:
        """A report is timed within its `run`, so that what the script has set there holds."""
        self._reports[mark] = arguments is not None
        if arguments is not None:
            configs = declare_report(mark, arguments, self._module, self._path)
            place = next(self._places)
            for config in configs:
                config.benchmark._places = {"": place}
            while wanted := next(filter(self._is_wanted, configs), None):
                self._hold(wanted)

    def _timed(self, timed: TimedCall, caller: FrameType) -> None:
        timed = replace(timed, scopes=[*timed.scopes, self._module])
        around = circumstances_of(caller, self._is_own)
        config, variant = self._calls.declare(timed, around, next(self._places))
        wanted = self._wanted and real_variant(self._wanted[0][1], config.benchmark._places)
        if wanted == variant and self._is_wanted(config):
            config.benchmark._timed = timed
            self._hold(config)
            config.benchmark._timed = None
        if around.who:  # The next provider then draws the same inputs, and can be checked.
            torch.manual_seed(torch.initial_seed())

    def _is_wanted(self, config: Config) -> bool:
        return bool(self._wanted and has_reached(config, self._wanted[0]))

    def _hold(self, config: Config) -> None:
        """The script then goes on as it would have if nothing had been timed."""
        assert self._wanted
        stop, threads = self._wanted[1], torch.get_num_threads()
        with preserved_generators(started_back_ends()):
            self._wanted = stop(config), stop
        torch.set_num_threads(threads)
