"""The one probe at a time that lists a target's cases and describes its build."""

from contextlib import suppress

from opbench_tasks.measure.interpreters import Interpreter, Interpreters
from opbench_tasks.measure.job import home_of
from opbench_tasks.measure.memory import MemoryBudget
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.timing import Timing


class Planner:
    """Each of the user's files gets a probe of its own, as it does when it is timed.

    Naming a case may import much more of torch. So those probes are forked from an interpreter of
    the planner's, which imports what each of them has needed.
    """

    def __init__(self, interpreters: Interpreters, timing: Timing) -> None:
        self._interpreters, self._timing = interpreters, timing
        self._probe: Probe | None = None
        self._home: str | None = None
        self._parent: Interpreter | None = None

    def probe(self, file: str | None = None) -> Probe:
        """Give a probe that has loaded no other file, or with no file the one that is at hand."""
        home = home_of(file) if file else self._home
        if not (self._probe and self._probe.usable and home == self._home):
            self._pass_on_imports()
            self._end_probe()
            if self._parent and self._parent.probe.usable:
                self._probe = self._parent.fork(self._timing, [])
            else:
                self._probe = self._interpreters.probe(0, self._timing, [])
            self._probe.limit_bytes = MemoryBudget.now(self._timing, 1).limit_bytes(1)
            self._home = home
        return self._probe

    def close(self) -> None:
        self._end_probe()
        if self._parent:
            self._parent.probe.close()
        self._parent = self._home = None

    def _pass_on_imports(self) -> None:
        if self._home and self._probe and self._probe.usable and self._interpreters.are_forked:
            with suppress(ProbeFailure):
                modules = self._probe.ask("torch_modules")
                if not self._parent:
                    probe = self._interpreters.probe(0, self._timing, [])
                    self._parent = Interpreter(probe, self._interpreters.code)
                self._parent.preload(modules)

    def _end_probe(self) -> None:
        if self._probe:
            self._probe.close()
        self._probe = None
