"""What a side's interpreters import ahead of each file. Pure.

Each step is taken by a fork of the interpreter that has taken the steps before it. So files that
begin alike share their imports, and no file gets one that it would not make.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from opbench_probe.messages.forking import Preload, Preloaded
from opbench_tasks.measure.job import BUILT_IN, home_of

Steps = tuple[Preload, ...]


class Preloads:
    def __init__(self) -> None:
        self.libraries: dict[str, tuple[str, ...]] = {}  # By file: those that it imports first.
        self._outcomes: dict[Steps, Preloaded] = {}
        self._built_in_files: list[Preload] = []
        # What probes have imported later on: by home for timing, and by steps for planning.
        self._learnt: dict[Hashable, list[Preload]] = defaultdict(list)

    def steps_for(self, file: str, is_planning: bool) -> Steps:
        steps, are_all_taken = self._taken((), self._ahead_of(file, is_planning))
        learnt = self._learnt[steps if is_planning else home_of(file)]
        return self._taken(steps, learnt if are_all_taken or is_planning else ())[0]

    def note(self, steps: Steps, outcome: Preloaded) -> Preloaded:
        """Take in what became of the last of these steps, and return what holds for it."""
        if outcome in (Preloaded.FORKS, Preloaded.NEEDLESS):  # All interpreters must choose alike.
            return self._outcomes.setdefault(steps, outcome)
        self._outcomes[steps] = outcome
        return outcome

    def add_built_in_files(self, files: Iterable[str]) -> None:
        _add(self._built_in_files, files)

    def drop_built_in_files(self) -> None:
        """Later generations time ever fewer cases."""
        self._built_in_files = []

    def learn_for_timing(self, file: str, modules: Iterable[str]) -> bool:
        """Return whether the file's next probes will find more imported."""
        before = self.steps_for(file, is_planning=False)
        _add(self._learnt[home_of(file)], modules)
        return self.steps_for(file, is_planning=False) != before

    def learn_for_planning(self, file: str, modules: Iterable[str]) -> None:
        _add(self._learnt[self._taken((), self._ahead_of(file, True))[0]], modules)

    def _ahead_of(self, file: str, is_planning: bool) -> list[Preload]:
        if home_of(file) == BUILT_IN:
            return [] if is_planning else self._built_in_files
        libraries = self.libraries.get(file)
        return [*([Preload(libraries)] if libraries else []), Preload(top_of=file)]

    def _taken(self, steps: Steps, further: Iterable[Preload]) -> tuple[Steps, bool]:
        """Add the further steps up to one that has proved unsafe. Say whether none has."""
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
