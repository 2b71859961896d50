"""The probes that a lane has at one time, and the cores on which they work."""

import contextlib
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from opbench_probe.messages.forking import Place
from opbench_probe.messages.listing import Load
from opbench_probe.messages.timing import Release
from opbench_tasks.measure.contenders import shuffled
from opbench_tasks.measure.interpreters import Interpreters
from opbench_tasks.measure.job import BUILT_IN, home_of, is_a_script
from opbench_tasks.measure.probe import Probe, ProbeFailure, ask_each
from opbench_tasks.measure.timing import Timing


class Group(NamedTuple):
    """The probes of one side, or of a variant that needs its own."""

    side: Interpreters
    file: str | None  # That they are to load.


class Crew:
    """It has its turns on the first of the `places`, and builds on them all."""

    def __init__(
        self, probes: list[list[Probe]], threads: Sequence[int], places: Sequence[list[int]]
    ) -> None:
        self.probes, self._threads, self._places = probes, threads, places
        self._is_spread: bool | None = None
        self.load_failures: dict[Probe, ProbeFailure] = {}

    @property
    def has_a_core_for_each(self) -> bool:
        return len(self._places) >= len(self._all)

    @property
    def is_whole(self) -> bool:
        return all(probe.usable for probe in self._all)

    def spread(self) -> None:
        """Let them work side by side. Each sees as many cores as it does in its turn."""
        self._place(is_spread=len(self._places) > 1)

    def gather(self) -> None:
        self._place(is_spread=False)

    def load(self, files: Sequence[str | None], in_turn: bool) -> None:
        """Have each group run its file's top level. A script runs only once a case is wanted."""
        due = [
            (probe, Load(file))
            for own, file in zip(self.probes, files, strict=True)
            if file and home_of(file) != BUILT_IN and not is_a_script(file)
            for probe in own
        ]
        for asked in [[one] for one in due] if in_turn else [due]:
            for (probe, _), reply in zip(asked, ask_each(asked), strict=True):
                if isinstance(reply, ProbeFailure):
                    self.load_failures[probe] = reply

    def release(self) -> bool:
        """End their case, and say whether all are as fit for the next as they were for this."""
        if self.load_failures or not self.is_whole:
            return False
        return all(reply is True for reply in ask_each([(one, Release()) for one in self._all]))

    def close(self) -> None:
        for probe in self._all:
            probe.close()

    @property
    def _all(self) -> list[Probe]:
        return [probe for own in self.probes for probe in own]

    def _place(self, is_spread: bool) -> None:
        if is_spread != self._is_spread:
            self._is_spread = is_spread
            places = itertools.cycle(self._places if is_spread else self._places[:1])
            # The first probe of each group may build before the others, so those lie apart.
            by_number = zip(*self.probes, strict=True)
            pairs = (pair for own in by_number for pair in zip(own, self._threads, strict=True))
            # If one has died, the case will be told how.
            ask_each([(probe, Place(threads, next(places))) for probe, threads in pairs])


def fork_probes(
    groups: Sequence[Group], count: int, timing: Timing, places: Sequence[list[int]]
) -> list[list[Probe]]:
    """Fork so many for each group, once their interpreters have made their imports side by side."""
    # Whoever comes first may get the better memory.
    turns = shuffled([(group, n) for group in range(len(groups)) for n in range(count)])
    cores = dict(zip(turns, itertools.cycle(places)))
    get_ready([(groups[group], n, cores[group, n]) for group, n in turns])
    made = {}
    with contextlib.ExitStack() as on_failure:
        for group, number in turns:
            side, file = groups[group]
            made[group, number] = side.probe(number, timing, cores[group, number], file)
            on_failure.callback(made[group, number].close)
        on_failure.pop_all()
    return [[made[group, n] for n in range(count)] for group in range(len(groups))]


def get_ready(wanted: Sequence[tuple[Group, int, list[int]]], wait: bool = True) -> None:
    """Start each group's interpreter of that number, and have it import on those cores."""
    for group, number, _ in wanted:
        group.side.launch(number)
    threads = ThreadPoolExecutor(max(1, len(wanted)))
    try:
        started = [threads.submit(g.side.ready, n, g.file, cores) for g, n, cores in wanted]
        for one in started if wait else ():
            one.result()
    finally:  # An interruption must not wait for them. They end with their interpreters.
        threads.shutdown(wait=False)
