"""The interpreters that have imported a target's torch, and from which its probes are forked.

All that is open on one target shares them: planning, describing and timing. Those that live at one
time are a generation.
"""

import functools
import os
import secrets
import threading
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from opbench_probe.base.protocol import digest
from opbench_probe.messages.forking import FindLibraries, Preload, Preloaded, Start
from opbench_probe.messages.listing import Load
from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.verdicts import Status
from opbench_tasks.measure.cores import running_on
from opbench_tasks.measure.interpreter import Interpreter
from opbench_tasks.measure.job import BUILT_IN, home_of, is_a_script
from opbench_tasks.measure.memory import MemoryBudget, free_bytes
from opbench_tasks.measure.page_cache import forget_libraries
from opbench_tasks.measure.preloads import Preloads
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.processes import Launched
from opbench_tasks.measure.target import Target, launch_recipe, private_copy, probe_environment
from opbench_tasks.measure.timing import Timing

_in_use: dict[tuple[str, int], "Interpreters"] = {}
_users = Counter[tuple[str, int]]()
_clean_ups: dict[tuple[str, int], ExitStack] = {}
_registry = threading.RLock()


@dataclass(frozen=True)
class Residents:
    """Probes that hold a device, between two waves."""

    purpose: object  # They serve again only for the same.
    probes: list[list[Probe]]

    def close(self) -> None:
        for probe in (probe for own in self.probes for probe in own):
            probe.close()


class Interpreters:
    """Those of one side, by number. They start when first needed, and again if they have died."""

    def __init__(self, target: Target, timing: Timing, code: Path) -> None:
        self.target, self._timing, self._code = target, timing, code
        self._environment = probe_environment(target, timing)
        self._cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        self._living: dict[int, Interpreter] = {}
        self._spare: dict[tuple[int, str], Probe] = {}  # By number and file. They cannot fork.
        self._lock, self._closings = threading.RLock(), 0
        self._least_free_bytes = free_bytes() // 2
        self._leaves_imports_alone: dict[str, bool] = {}  # By file.
        self.are_forked = True  # If not, each probe is an interpreter of its own.
        self.preloads = Preloads()
        self.residents: Residents | None = None
        # By config and variant: the number of its timer call within its script.
        self.places: dict[tuple[str, str], int] = {}
        self.libraries: str | None = None  # The folder of its torch's.

    def launch(self, number: int) -> None:
        """Let that one import torch, beside any others."""
        with self._lock:
            if number in self._living and not self._living[number].probe.usable:
                self._living.pop(number).close()
            if number not in self._living:
                # A time may depend on the order of a set, so the sides have the same hash seeds.
                hash_seed = 1 + zlib.crc32(f"{generation()} {number}".encode()) // 2
                recipe = launch_recipe(self.target, self._environment, self._code, hash_seed)
                try:
                    with running_on(self._cores):  # OpenMP counts the cores as it starts.
                        probe = Probe(Launched(*recipe), self._timing, self.target.name)
                except OSError as error:
                    why = f"target {self.target.name!r} cannot be run: {error}"
                    raise WorkError(why) from error
                self._living[number] = Interpreter(probe, self._code)

    def ready(
        self, number: int, file: str | None, cores: list[int], is_planning: bool = False
    ) -> Interpreter | None:
        """Wait until it has started, and has imported on those cores what it can for that file.

        Return None if those imports have left a process that can only serve as a probe itself.
        """
        closings = self._closings
        while self._closings == closings:  # A thread that was left waiting must start no other.
            interpreter = self._started(number, closings)
            # A script's libraries must be imported inside its scratch copy.
            if not (file and interpreter.forks) or is_a_script(file):
                return interpreter
            if (number, file) in self._spare:
                return None
            try:
                if found := self._preloaded(interpreter, number, file, cores, is_planning):
                    return found
            except (ProbeFailure, OSError) as error:
                raise self._no_probe(error) from None
        raise self._ended()

    def probe(
        self,
        number: int,
        timing: Timing,
        cores: list[int],
        file: str | None = None,
        is_planning: bool = False,
    ) -> Probe:
        """Fork that interpreter. Where that is unsafe, the interpreter itself is used up."""
        while True:
            interpreter = self.ready(number, file, cores, is_planning)
            if interpreter and interpreter.forks:
                try:
                    return interpreter.fork(timing, cores)
                except (ProbeFailure, OSError) as error:
                    if interpreter is self._living.get(number) or interpreter.probe.usable:
                        raise self._no_probe(error) from None
                    continue  # It has just been ended for its memory.
            with self._lock:  # Another thread may have taken it.
                if not interpreter and (spare := self._spare.pop((number, file or ""), None)):
                    return Probe(spare.process, timing, spare.side)
                if interpreter and self._living.get(number) is interpreter:
                    return Probe(self._living.pop(number).probe.process, timing, self.target.name)

    def learn_imports(self, file: str, modules: Sequence[str], cores: list[int]) -> bool:
        """Take on what a fork has imported for that file. Return whether to fork again for it."""
        if not (modules and self.are_forked) or is_a_script(file):
            return False
        if home_of(file) != BUILT_IN and file not in self._leaves_imports_alone:
            self._leaves_imports_alone[file] = False
            with closing(self.probe(0, self._timing, cores, file)) as probe, suppress(ProbeFailure):
                self._leaves_imports_alone[file] = probe.ask(Load(file, watched=True))
        may_learn = self._leaves_imports_alone.get(file, True)
        return may_learn and self.preloads.learn_for_timing(file, modules)

    def close(self) -> None:
        """End them. They start again if they are needed."""
        with self._lock:
            self._closings += 1
            if self.residents:
                self.residents.close()
            self.residents = None
            while self._spare:
                self._spare.popitem()[1].close()
            while self._living:
                self._living.popitem()[1].close()
            self.preloads.drop_built_in_files()

    def _started(self, number: int, closings: int) -> Interpreter:
        with self._lock:
            if self._closings != closings:
                raise self._ended()
            self.launch(number)
            interpreter = self._living[number]
        with interpreter.lock:
            if interpreter.forks is None:
                interpreter.forks = self.are_forked = self._start(interpreter.probe)
        return interpreter

    def _preloaded(
        self, interpreter: Interpreter, number: int, file: str, cores: list[int], is_planning: bool
    ) -> Interpreter | None:
        """Take the file's steps. Return None if one of them proves not to be worth taking."""
        if home_of(file) != BUILT_IN and file not in self.preloads.libraries:
            with interpreter.lock:
                self.preloads.libraries[file] = tuple(interpreter.probe.ask(FindLibraries(file)))
        steps, closings = self.preloads.steps_for(file, is_planning), self._closings
        for taken, step in enumerate(steps, 1):
            if step not in interpreter.preloaded:
                self._make_room(but=interpreter)
            parent, interpreter = interpreter, interpreter.fork_for(step, self._timing, cores)
            with interpreter.lock:
                if interpreter.forks is None:
                    outcome = self._preload(interpreter.probe, step)
                    if self._closings != closings:
                        return None
                    outcome = self.preloads.note(steps[:taken], outcome)
                    interpreter.forks = outcome == Preloaded.FORKS
                    if not interpreter.forks:
                        parent.forget(step, interpreter)
                        if outcome == Preloaded.USED_ONCE and interpreter.probe.usable:
                            self._spare[number, file] = interpreter.probe
                        else:
                            interpreter.close()
            if not interpreter.forks:
                return None
        return interpreter

    def _preload(self, probe: Probe, step: Preload) -> Preloaded:
        probe.limit_bytes = MemoryBudget.now(self._timing, 1).limit_bytes(1)
        with suppress(ProbeFailure):  # Whoever loads the file will meet the same failure.
            if (outcome := Preloaded(probe.ask(step))) != Preloaded.UNFIT:
                return outcome
        probe.close()
        return Preloaded.UNFIT

    def _make_room(self, but: Interpreter) -> None:
        """End those that have imported for other files, if half of the free memory is gone."""
        every = (own for first in [*self._living.values()] for own in first.descendants())
        for own in sorted(every, key=lambda own: own.used_at_s):
            if free_bytes() > self._least_free_bytes:
                return
            if own is not but and own.forks and not own.living_forks:
                with own.lock:
                    if not own.living_forks:
                        own.close()

    def _start(self, probe: Probe) -> bool:
        try:
            started = probe.ask(Start())
        except ProbeFailure as failure:
            probe.close()
            if self.target.imports and failure.status == Status.ERROR:
                raise WorkError(f"target {self.target.name!r}: imports: {failure}") from None
            raise WorkError(
                f"no probe starts in target {self.target.name!r} ({self.target.interpreter()}), "
                f"which needs Python 3.9 and torch 1.10 or later: {failure}"
            ) from None
        self.libraries = started.libraries
        return started.forks and _is_within(started.pid, probe.pid)

    def _no_probe(self, error: Exception) -> WorkError:
        return WorkError(f"no probe starts in target {self.target.name!r}: {error}")

    def _ended(self) -> WorkError:
        return WorkError(f"the interpreters of target {self.target.name!r} have been ended")


def _is_within(pid: int, launched: int) -> bool:
    """A wrapper may start Python in a container, whose process ids mean nothing here."""
    children = () if pid == launched else psutil.Process(launched).children(recursive=True)
    return pid in (launched, *(child.pid for child in children))


@contextmanager
def interpreters_of(targets: Sequence[Target], timing: Timing) -> Iterator[list[Interpreters]]:
    """Give each target's. Two sides never share theirs, even if they are the same target."""
    names = [digest(repr(t), sorted(probe_environment(t, timing).items())) for t in targets]
    with ExitStack() as stack:
        yield [
            stack.enter_context(_shared((name, names[:side].count(name)), target, timing))
            for side, (name, target) in enumerate(zip(names, targets, strict=True))
        ]


@functools.cache
def generation() -> str:
    """Name the interpreters that live now."""
    return secrets.token_hex(4)


def end_generation(sides: Sequence[Interpreters]) -> None:
    """End every interpreter, since any may hold the sides' torch in the page cache."""
    for interpreters in [*_in_use.values()]:
        interpreters.close()
    generation.cache_clear()
    forget_libraries({side.libraries for side in sides if side.libraries})


def end_all_but(sides: Sequence[Interpreters]) -> None:
    """Free the memory of the other targets' interpreters."""
    for interpreters in [*_in_use.values()]:
        if interpreters not in sides:
            interpreters.close()


@contextmanager
def _shared(key: tuple[str, int], target: Target, timing: Timing) -> Iterator[Interpreters]:
    with _registry:
        if key not in _in_use:
            stack = _clean_ups[key] = ExitStack()
            _in_use[key] = Interpreters(target, timing, stack.enter_context(private_copy()))
            stack.callback(_in_use[key].close)
        _users[key] += 1
    try:
        yield _in_use[key]
    finally:
        with _registry:
            _users[key] -= 1
            if not _users[key]:
                del _in_use[key], _users[key]
                _clean_ups.pop(key).close()
