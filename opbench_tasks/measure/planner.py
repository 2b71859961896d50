"""Provides the probe process that lists a target's cases and describes its build."""

from contextlib import suppress

from opbench_probe.messages.listing import ListLateImports
from opbench_tasks.measure.interpreters import Interpreters
from opbench_tasks.measure.job import isolation_key_of
from opbench_tasks.measure.memory import MemoryBudget
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.timing import Timing

_FEW_MODULES = 10


class Planner:
    """Keeps one probe at a time for requests that time nothing, such as listing cases.

    Each user file gets a fresh probe, as it does for timing. Naming a case may import much more of
    torch, so such imports are preloaded for the following files' probes.
    """

    def __init__(self, interpreters: Interpreters, timing: Timing, cores: list[int]) -> None:
        """`cores` are those on which the interpreters import a file's libraries, as for timing."""
        self._interpreters, self._timing, self._cores = interpreters, timing, cores
        self._probe: Probe | None = None
        self.file: str | None = None  # The file that the current probe has loaded, if exactly one.

    def probe(self, file: str | None = None) -> Probe:
        """Return a probe that can load `file` without interference from other files.

        If `file` is None, any running probe will do.
        """
        may_reuse = not file or (
            self.file and isolation_key_of(self.file) == isolation_key_of(file)
        )
        if not (self._probe and self._probe.usable and may_reuse):
            self._pass_on_imports()
            self.close()
            if file:
                self._interpreters.ready(0, file, self._cores, is_planning=True)
            self._probe = self._interpreters.probe(0, self._timing, [], file, is_planning=True)
            self._probe.limit_bytes = MemoryBudget.now(self._timing, 1).limit_bytes(1)
            self.file = file
        return self._probe

    def close(self) -> None:
        if self._probe:
            self._probe.close()
        self._probe = self.file = None

    def _pass_on_imports(self) -> None:
        if self.file and self._probe and self._probe.usable and self._interpreters.are_forked:
            with suppress(ProbeFailure):
                if len(modules := self._probe.ask(ListLateImports())) > _FEW_MODULES:
                    self._interpreters.preloads.learn_for_planning(self.file, modules)
