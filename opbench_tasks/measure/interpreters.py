"""Manages the interpreters that have imported a target's torch, and from which probes are forked.

Planning, describing and timing a target all share the same interpreters. The interpreters that are
alive at one time are called a generation.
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
from opbench_tasks.measure.job import BUILT_IN, is_a_script, isolation_key_of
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
class ResidentProbes:
    """Probe processes that hold an accelerator, and are kept alive from one wave to the next."""

    purpose: object  # They are reused only for jobs with the same `WaveState.purpose`.
    probes: list[list[Probe]]

    def close(self) -> None:
        for probe in (probe for own in self.probes for probe in own):
            probe.close()


class Interpreters:
    """The numbered interpreter processes of one target, from which its probes are forked.

    Each interpreter starts when it is first needed, and is restarted if it has died.
    """

    def __init__(self, target: Target, timing: Timing, code: Path) -> None:
        self.target, self._timing, self._code = target, timing, code
        self._environment = probe_environment(target, timing)
        self._cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        self._living: dict[int, Interpreter] = {}
        # By interpreter number and file: processes whose imports made forking unsafe, each of which
        # can still serve as one probe.
        self._spare: dict[tuple[int, str], Probe] = {}
        self._lock, self._closings = threading.RLock(), 0
        self._least_free_bytes = free_bytes() // 2
        # By file: whether its top level sets nothing that could affect later imports.
        self._leaves_imports_alone: dict[str, bool] = {}
        self.are_forked = True  # If False, each probe is a newly started interpreter.
        self.preloads = Preloads()
        self.residents: ResidentProbes | None = None
        # By config and variant: the position of the case's timer call in its script.
        self.places: dict[tuple[str, str], int] = {}
        self.libraries: str | None = None  # The folder of torch's shared libraries.

    def launch(self, number: int) -> None:
        """Start interpreter `number` unless it is running, without waiting for its imports."""
        with self._lock:
            if number in self._living and not self._living[number].probe.usable:
                self._living.pop(number).close()
            if number not in self._living:
                # A time may depend on a set's iteration order, so both builds get the same hash
                # seeds.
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
        """Return interpreter `number` once it has started and has preloaded the imports of `file`.

        The imports run on `cores`. Return None if they made forking unsafe; the process is then
        kept as a spare, which `probe` uses directly.
        """
        closings = self._closings
        # After `close`, a waiting thread must not start a new interpreter.
        while self._closings == closings:
            interpreter = self._started(number, closings)
            # Nothing is preloaded for a script, which must import inside its scratch copy.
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
        """Return a new probe, forked from interpreter `number` with `file`'s imports preloaded.

        If forking is unsafe, the interpreter itself becomes the probe, and is replaced when next
        needed.
        """
        while True:
            interpreter = self.ready(number, file, cores, is_planning)
            if interpreter and interpreter.forks:
                try:
                    return interpreter.fork(timing, cores)
                except (ProbeFailure, OSError) as error:
                    if interpreter is self._living.get(number) or interpreter.probe.usable:
                        raise self._no_probe(error) from None
                    continue  # The interpreter has just been closed to free memory.
            with self._lock:  # Another thread may already have taken the process.
                if not interpreter and (spare := self._spare.pop((number, file or ""), None)):
                    return Probe(spare.process, timing, spare.side)
                if interpreter and self._living.get(number) is interpreter:
                    return Probe(self._living.pop(number).probe.process, timing, self.target.name)

    def learn_imports(self, file: str, modules: Sequence[str], cores: list[int]) -> bool:
        """Record the `modules` that a probe imported for `file`, so that later probes inherit them.

        Return whether probes forked from now on will start with more modules imported.
        """
        if not (modules and self.are_forked) or is_a_script(file):
            return False
        if isolation_key_of(file) != BUILT_IN and file not in self._leaves_imports_alone:
            self._leaves_imports_alone[file] = False
            with closing(self.probe(0, self._timing, cores, file)) as probe, suppress(ProbeFailure):
                self._leaves_imports_alone[file] = probe.ask(Load(file, watched=True))
        may_learn = self._leaves_imports_alone.get(file, True)
        return may_learn and self.preloads.learn_for_timing(file, modules)

    def close(self) -> None:
        """Close all the interpreters. They start again when they are next needed."""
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
        """Fork a chain of interpreters, one for each import step of `file`, and return the last.

        Return None if a step proves unsafe or unnecessary, in which case the caller starts over
        without that step.
        """
        if isolation_key_of(file) != BUILT_IN and file not in self.preloads.libraries:
            with interpreter.lock:
                self.preloads.libraries[file] = tuple(interpreter.probe.ask(FindLibraries(file)))
        steps, closings = self.preloads.steps_for(file, is_planning), self._closings
        for taken, step in enumerate(steps, 1):
            if step not in interpreter.preloaded:
                self._free_memory(but=interpreter)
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
        with suppress(ProbeFailure):  # The same failure is reported when a probe loads the file.
            if (outcome := Preloaded(probe.ask(step))) != Preloaded.UNFIT:
                return outcome
        probe.close()
        return Preloaded.UNFIT

    def _free_memory(self, but: Interpreter) -> None:
        """Close idle preloaded interpreters, except `but`, while memory is short.

        The least recently used go first, until half of the memory that was free at the start is
        free again.
        """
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
                f"cannot start a probe process in target {self.target.name!r} "
                f"({self.target.interpreter()}), which needs Python 3.9 and torch 1.10 or later: "
                f"{failure}"
            ) from None
        self.libraries = started.libraries
        return started.forks and _is_within(started.pid, probe.pid)

    def _no_probe(self, error: Exception) -> WorkError:
        return WorkError(f"cannot start a probe process in target {self.target.name!r}: {error}")

    def _ended(self) -> WorkError:
        return WorkError(f"the interpreters of target {self.target.name!r} have been shut down")


def _is_within(pid: int, launched: int) -> bool:
    """Return whether `pid` is the `launched` process or one of its descendants.

    It is neither if a wrapper script starts Python in a container, which has separate process ids.
    """
    children = () if pid == launched else psutil.Process(launched).children(recursive=True)
    return pid in (launched, *(child.pid for child in children))


@contextmanager
def interpreters_of(targets: Sequence[Target], timing: Timing) -> Iterator[list[Interpreters]]:
    """Yield the Interpreters of each target, reusing any that are already open in this process.

    Two entries of `targets` never share their interpreters, even if they are the same target.
    """
    names = [digest(repr(t), sorted(probe_environment(t, timing).items())) for t in targets]
    with ExitStack() as stack:
        yield [
            stack.enter_context(_shared((name, names[:side].count(name)), target, timing))
            for side, (name, target) in enumerate(zip(names, targets, strict=True))
        ]


@functools.cache
def generation() -> str:
    """Return a random id for the current set of interpreters. `end_generation` changes the id."""
    return secrets.token_hex(4)


def end_generation(sides: Sequence[Interpreters]) -> None:
    """Close the interpreters of all targets, and drop the torch of `sides` from the page cache.

    All targets' interpreters must close, because any of them may have those libraries mapped.
    """
    for interpreters in [*_in_use.values()]:
        interpreters.close()
    generation.cache_clear()
    forget_libraries({side.libraries for side in sides if side.libraries})


def end_all_but(sides: Sequence[Interpreters]) -> None:
    """Close the interpreters of every target other than `sides`, to free their memory."""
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
