"""Runs a script that was written for `do_bench` or `Timer`, and declares its timer calls as cases.

The script can also be paused at one of those calls, so that opbench can time the call.
"""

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

Key = tuple[str, str]  # Identifies a case by its config's id and its variant's name.


def has_reached(config: Config, wanted: Key) -> bool:
    """Say whether `config` is that of the wanted case, and the script has declared its variant."""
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
        # For each `perf_report`: whether the script has run it.
        self._reports: dict[Any, bool] = {}
        self._wanted: tuple[Key, holding.Stop] | None = None

    def run(
        self, execute: Callable[[], object], until: tuple[Key, holding.Stop] | None = None
    ) -> None:
        """Call `execute`, which runs the script, and declare a case for each timer call.

        `until` gives the case at which to pause the script, and the function to call there.
        """
        self._wanted = until
        with listening(Listener(self._is_own, self._timed, self._report)):
            try:
                execute()
            except SystemExit as ended:
                if ended.code and not self._is_unrelated_program(ended):
                    why = f"the script exits with {ended.code!r} when it is run without arguments"
                    raise RuntimeError(why) from ended
            except Exception as error:
                # The script was stopped from writing outside its scratch copy. Most scripts save
                # their results last, so keep the cases that it has declared.
                if not until and self._has_timers and shelter.refusal_behind(error):
                    why = failure_in_words(error, str(self._path))
                    registry.STOPPED_EARLY[str(self._path)] = why
                elif not self._is_unrelated_program(error):
                    raise
        for mark in [mark for mark, has_run in self._reports.items() if not has_run]:
            self._report(mark, {})
        self._calls.name_all()

    @property
    def _has_timers(self) -> bool:
        return bool(self._calls.declared or self._reports)

    def _is_unrelated_program(self, error: BaseException) -> bool:
        """Say whether the failed file is some other command-line program, and not a benchmark.

        That is assumed if the file shows no sign of using a timer, and the error came from its
        `__main__` block or below. Such an error is ignored.
        """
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
        """Declare the cases of a Triton `perf_report`, and pause for each one that is wanted.

        `arguments` are the keywords of the report's `run`, or None if the report has only been
        created. The cases are timed inside `run`, so that the script's context there stays active.
        """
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
        # Reseed, so that the next provider draws the same inputs and the outputs can be compared.
        if around.provider:
            torch.manual_seed(torch.initial_seed())

    def _is_wanted(self, config: Config) -> bool:
        return bool(self._wanted and has_reached(config, self._wanted[0]))

    def _hold(self, config: Config) -> None:
        """Pause the script while the case is timed, then restore its RNG state and thread count."""
        assert self._wanted
        stop, threads = self._wanted[1], torch.get_num_threads()
        with preserved_generators(started_back_ends()):
            self._wanted = stop(config), stop
        torch.set_num_threads(threads)
