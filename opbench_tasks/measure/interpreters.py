"""The interpreters that have imported a target's torch, and from which its probes are forked.

All that is open on one target shares them: planning, describing and timing. Those that live at one
time are a generation.
"""

import functools
import os
import secrets
import signal
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from opbench_probe.protocol import PRELOADED, digest
from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.verdicts import Status
from opbench_tasks.measure.cores import running_on
from opbench_tasks.measure.page_cache import forget_libraries
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.processes import Forked, Launched
from opbench_tasks.measure.target import Target, launch_recipe, private_copy, probe_environment
from opbench_tasks.measure.timing import Timing

_FEW_MODULES = 100  # Its compiler, which any optimizer imports, has many more.
_in_use: dict[tuple[str, int], "Interpreters"] = {}
_users = Counter[tuple[str, int]]()
_clean_ups: dict[tuple[str, int], ExitStack] = {}
_registry = threading.RLock()


class Interpreter:
    """A probe that runs no case, so that it can be forked. Any lane may ask it."""

    def __init__(self, probe: Probe, code: Path) -> None:
        self.probe, self._code = probe, code
        self.forks: bool | None = None  # None until it has started.
        self.preloaded = 0  # How many modules it was given.
        self.lock = threading.RLock()

    def fork(self, timing: Timing, cores: list[int]) -> Probe:
        """The work of forking is done on those cores, where it disturbs no other lane."""
        fork = functools.partial(self._ask, cores, "fork")
        reap = functools.partial(self._reap, cores)
        return Probe(Forked(self._code, lambda folder: fork(folder=folder), reap), timing)

    def preload(self, modules: Sequence[str]) -> bool:
        """Have it import these. If it then cannot be forked, end it and return False."""
        with self.lock, suppress(ProbeFailure):
            self.preloaded = len(modules)
            if self.probe.ask("preload", modules=modules):
                return True
        self.probe.close()
        return False

    def _reap(self, cores: list[int], pid: int) -> int:
        with suppress(ProbeFailure):  # If it has ended first, the system reaps its forks.
            return self._ask(cores, "reap", pid=pid)
        return -signal.SIGKILL

    def _ask(self, cores: list[int], do: str, **arguments: object) -> int:
        with self.lock:
            if self.probe.usable:
                os.sched_setaffinity(self.probe.pid, cores or os.sched_getaffinity(0))
            return int(self.probe.ask(do, **arguments))


class Interpreters:
    """Those of one side, by number. They start when first needed, and again if they have died."""

    def __init__(self, target: Target, timing: Timing, code: Path) -> None:
        self.target, self._timing, self.code = target, timing, code
        self._environment = probe_environment(target, timing)
        self._cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        self._living: dict[int, Interpreter] = {}
        self._lock, self._closings = threading.RLock(), 0
        self.are_forked = True  # If not, each probe is an interpreter of its own.
        self.generation = secrets.token_hex(4)
        # Torch reads some variables as it imports a part of itself, so no file may set any.
        self.may_preload = False
        self._preloads: list[str] = []
        self._has_preloaded_badly = False  # They could no longer be forked after it.
        self.libraries: str | None = None  # The folder of its torch's.

    def launch(self, number: int) -> None:
        """Let that one import torch, beside any others."""
        with self._lock:
            if number in self._living and not self._living[number].probe.usable:
                self._living.pop(number).probe.close()
            if number not in self._living:
                try:
                    with running_on(self._cores):  # OpenMP counts the cores as it starts.
                        process = Launched(
                            *launch_recipe(self.target, self._environment, self.code)
                        )
                except OSError as error:
                    why = f"target {self.target.name!r} cannot be run: {error}"
                    raise WorkError(why) from error
                self._living[number] = Interpreter(Probe(process, self._timing), self.code)

    def ready(self, number: int) -> Interpreter:
        """Wait until it has started, and has imported all that it should."""
        closings = self._closings
        while self._closings == closings:  # A thread that was left waiting must start no other.
            with self._lock:
                self.launch(number)
                interpreter, preloads = self._living[number], self._preloads
            with interpreter.lock:
                if interpreter.forks is None:
                    interpreter.forks = self.are_forked = self._start(interpreter.probe)
                is_behind = interpreter.forks and interpreter.preloaded < len(preloads)
                if is_behind and not interpreter.preload(preloads):
                    self._preloads, self._has_preloaded_badly = [], True
                if interpreter.probe.usable:
                    return interpreter
        raise WorkError(f"the interpreters of target {self.target.name!r} have been ended")

    def preload(self, names: Iterable[str]) -> None:
        """Have them import these parts of torch, or these built-in files, before the next fork."""
        with self._lock:
            if not self._has_preloaded_badly:
                self._preloads = [*dict.fromkeys([*self._preloads, *names])]

    def learn_imports(self, modules: list[str]) -> bool:
        """Take on the parts of torch that a fork has imported, if that is worth forking again."""
        if is_worth := self.may_preload and self.are_forked and len(modules) > _FEW_MODULES:
            self.preload(modules)
        return is_worth

    def probe(self, number: int, timing: Timing, cores: list[int]) -> Probe:
        """Fork that interpreter. Where that is unsafe, the interpreter itself is used up."""
        while not (interpreter := self.ready(number)).forks:
            with self._lock:
                if self._living.get(number) is interpreter:  # Or another thread has taken it.
                    return Probe(self._living.pop(number).probe.process, timing)
        try:
            return interpreter.fork(timing, cores)
        except (ProbeFailure, OSError) as error:
            another_lane_ended_it = self._has_preloaded_badly and interpreter.preloaded
            if another_lane_ended_it and not interpreter.probe.usable:
                return self.probe(number, timing, cores)
            raise WorkError(f"no probe starts in target {self.target.name!r}: {error}") from None

    def close(self) -> None:
        """End them. They start again if they are needed."""
        with self._lock:
            self._closings += 1
            while self._living:
                self._living.popitem()[1].probe.close()
            self._preloads = [name for name in self._preloads if name.startswith(PRELOADED)]

    def _start(self, probe: Probe) -> bool:
        try:
            told = probe.ask("start")
        except ProbeFailure as failure:
            probe.close()
            if self.target.imports and failure.status == Status.ERROR:
                raise WorkError(f"target {self.target.name!r}: imports: {failure}") from None
            raise WorkError(
                f"no probe starts in target {self.target.name!r} ({self.target.interpreter()}), "
                f"which needs Python 3.9 and torch 1.10 or later: {failure}"
            ) from None
        self.libraries = told["libraries"]
        return bool(told["forks"]) and _is_within(told["pid"], probe.pid)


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


def end_generation(sides: Sequence[Interpreters]) -> None:
    """End every interpreter, since any may hold the sides' torch in the page cache."""
    for interpreters in [*_in_use.values()]:
        interpreters.close()
        interpreters.generation = secrets.token_hex(4)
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
