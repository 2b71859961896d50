"""An interpreter: a process that runs no case itself, and from which probes are forked."""

import functools
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from opbench_probe.messages.forking import Fork, Preload, Reap
from opbench_probe.messages.wire import Request
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.processes import Forked
from opbench_tasks.measure.timing import Timing


class Interpreter:
    """A process that has imported torch, and perhaps further libraries, and that forks probes.

    Its methods may be called from several threads.
    """

    def __init__(self, probe: Probe, code: Path) -> None:
        self.probe, self._code = probe, code
        # Whether it can fork safely; None until its imports are done.
        self.forks: bool | None = None
        # Its forks that have imported more modules.
        self.preloaded: dict[Preload, Interpreter] = {}
        self.lock = threading.RLock()
        self.living_forks, self.used_at_s = 0, time.monotonic()

    def fork(self, timing: Timing, cores: list[int]) -> Probe:
        """Fork a new probe. The fork runs on `cores`, where it does not disturb other lanes."""
        reap = functools.partial(self._reap, cores)
        with self.lock:
            process = Forked(self._code, lambda folder: self._ask(cores, Fork(folder)), reap)
            self.living_forks, self.used_at_s = self.living_forks + 1, time.monotonic()
        return Probe(process, timing, self.probe.side)

    def fork_for(self, step: Preload, timing: Timing, cores: list[int]) -> "Interpreter":
        """Return the child interpreter for the import `step`, forking one if none is alive.

        A newly forked child has not made the imports yet.
        """
        with self.lock:
            if step in self.preloaded and not self.preloaded[step].probe.usable:
                self.preloaded.pop(step).close()
            if step not in self.preloaded:
                self.preloaded[step] = Interpreter(self.fork(timing, cores), self._code)
            return self.preloaded[step]

    def forget(self, step: Preload, fork: "Interpreter") -> None:
        with self.lock:
            if self.preloaded.get(step) is fork:  # Another lane may have replaced this fork.
                del self.preloaded[step]

    def descendants(self) -> Iterator["Interpreter"]:
        for own in [*self.preloaded.values()]:
            yield own
            yield from own.descendants()

    def close(self) -> None:
        for own in [*self.preloaded.values()]:
            own.close()
        self.probe.close()

    def _reap(self, cores: list[int], pid: int) -> int:
        with (
            self.lock,
            suppress(ProbeFailure),
        ):
            self.living_forks -= 1
            return self._ask(cores, Reap(pid))
        return -signal.SIGKILL

    def _ask(self, cores: list[int], request: Request[int]) -> int:
        if self.probe.usable:
            os.sched_setaffinity(self.probe.pid, cores or os.sched_getaffinity(0))
        return self.probe.ask(request)
