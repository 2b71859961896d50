"""Decides which imports a target's interpreters make before they fork probes for a file.

The imports come in steps, and each step is made by a fork of the interpreter that made the earlier
steps. Files whose imports begin alike thus share interpreters, and no file inherits a module that
it would not import itself. This module does no I/O.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from opbench_probe.messages.forking import Preload, Preloaded
from opbench_tasks.measure.job import BUILT_IN, isolation_key_of

Steps = tuple[Preload, ...]


class Preloads:
    """The import steps for each benchmark file, and what is known about their safety."""

    def __init__(self) -> None:
        # By file: the libraries that it imports first.
        self.libraries: dict[str, tuple[str, ...]] = {}
        self._outcomes: dict[Steps, Preloaded] = {}
        self._built_in_files: list[Preload] = []
        # The modules that probes imported after they were forked. The key is an isolation key for
        # timing, and a tuple of steps for planning.
        self._learnt: dict[Hashable, list[Preload]] = defaultdict(list)

    def steps_for(self, file: str, is_planning: bool) -> Steps:
        steps, are_all_taken = self._taken((), self._ahead_of(file, is_planning))
        learnt = self._learnt[steps if is_planning else isolation_key_of(file)]
        return self._taken(steps, learnt if are_all_taken or is_planning else ())[0]

    def note(self, steps: Steps, outcome: Preloaded) -> Preloaded:
        """Record the outcome of the last of these import steps, and return the outcome to act on.

        If another interpreter has already made the step safely, and so has this one, the earlier
        outcome is returned.
        """
        # All interpreters must make the same choice.
        if outcome in (Preloaded.FORKS, Preloaded.NEEDLESS):
            return self._outcomes.setdefault(steps, outcome)
        self._outcomes[steps] = outcome
        return outcome

    def add_built_in_files(self, files: Iterable[str]) -> None:
        _add(self._built_in_files, files)

    def drop_built_in_files(self) -> None:
        """Stop preloading the built-in files, since later waves time fewer and fewer of them."""
        self._built_in_files = []

    def learn_for_timing(self, file: str, modules: Iterable[str]) -> bool:
        """Add `modules` to the imports that are preloaded for timing `file`.

        Return whether that changes the file's import steps.
        """
        before = self.steps_for(file, is_planning=False)
        _add(self._learnt[isolation_key_of(file)], modules)
        return self.steps_for(file, is_planning=False) != before

    def learn_for_planning(self, file: str, modules: Iterable[str]) -> None:
        _add(self._learnt[self._taken((), self._ahead_of(file, True))[0]], modules)

    def _ahead_of(self, file: str, is_planning: bool) -> list[Preload]:
        if isolation_key_of(file) == BUILT_IN:
            return [] if is_planning else self._built_in_files
        libraries = self.libraries.get(file)
        return [*([Preload(libraries)] if libraries else []), Preload(top_of=file)]

    def _taken(self, steps: Steps, further: Iterable[Preload]) -> tuple[Steps, bool]:
        """Extend `steps` with the useful ones among `further`, stopping at the first unsafe step.

        Return the extended steps, and whether no unsafe step was met.
        """
        for step in further:
            outcome = self._outcomes.get((*steps, step), Preloaded.FORKS)
            if outcome in (Preloaded.USED_ONCE, Preloaded.UNFIT):
                return steps, False
            steps += (step,) if outcome == Preloaded.FORKS else ()
        return steps, True


def _add(steps: list[Preload], modules: Iterable[str]) -> None:
    known = {module for step in steps for module in step.modules}
    if new := tuple(module for module in dict.fromkeys(modules) if module not in known):
        steps.append(Preload(new))
