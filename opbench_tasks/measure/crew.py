"""The crew: the probe processes that a lane uses at one time, and the cores that they run on."""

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
from opbench_tasks.measure.job import BUILT_IN, is_a_script, isolation_key_of
from opbench_tasks.measure.probe import Probe, ProbeFailure, ask_each
from opbench_tasks.measure.timing import Timing


class Group(NamedTuple):
    """Describes the probes to fork for one build, or for a variant that needs separate probes."""

    side: Interpreters
    file: str | None  # The benchmark file that the probes will load.


class Crew:
    """The probe processes that time a case together, in one list for each build or variant.

    `places` are sets of cores. The probes are spread over all the sets while they build a case, and
    are gathered on the first set while they are timed.
    """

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
        """Spread the probes over all the sets of cores, so that they can work concurrently.

        Each probe sees as many cores as it will while it is timed.
        """
        self._place(is_spread=len(self._places) > 1)

    def gather(self) -> None:
        self._place(is_spread=False)

    def load(self, files: Sequence[str | None], in_turn: bool) -> None:
        """Have each group of probes import its benchmark file, and record any failures.

        Built-in files are skipped, and so are timer scripts, which run only when a case is
        requested.
        """
        due = [
            (probe, Load(file))
            for own, file in zip(self.probes, files, strict=True)
            if file and isolation_key_of(file) != BUILT_IN and not is_a_script(file)
            for probe in own
        ]
        for asked in [[one] for one in due] if in_turn else [due]:
            for (probe, _), reply in zip(asked, ask_each(asked), strict=True):
                if isinstance(reply, ProbeFailure):
                    self.load_failures[probe] = reply

    def release(self) -> bool:
        """Release the current case in every probe, and return whether all probes can be reused."""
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
            # The first probe of each group may build before the rest, so the first probes are
            # assigned first and get different cores.
            by_number = zip(*self.probes, strict=True)
            pairs = (pair for own in by_number for pair in zip(own, self._threads, strict=True))
            # Failures are ignored here. The next request to a dead probe reports how it died.
            ask_each([(probe, Place(threads, next(places))) for probe, threads in pairs])


def fork_probes(
    groups: Sequence[Group], count: int, timing: Timing, places: Sequence[list[int]]
) -> list[list[Probe]]:
    """Fork `count` probes for each group, after their interpreters have imported concurrently."""
    # The order is random, because the first process to start may get faster memory.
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
    """Start the wanted interpreters, and have them import their groups' libraries concurrently.

    Each entry of `wanted` is a group, the number of an interpreter, and the cores to import on.
    """
    for group, number, _ in wanted:
        group.side.launch(number)
    threads = ThreadPoolExecutor(max(1, len(wanted)))
    try:
        started = [threads.submit(g.side.ready, n, g.file, cores) for g, n, cores in wanted]
        if wait:
            for one in started:
                one.result()
    finally:  # An interrupt must not wait for the threads, which end when their interpreters do.
        threads.shutdown(wait=False)
