"""Times cases on fresh probes, on as many lanes as the machine has."""

import contextlib
import logging
import resource
import secrets
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from opbench_probe.protocol import digest
from opbench_tasks.base.cases import TO_EXCLUDE, Case
from opbench_tasks.base.verdicts import Status
from opbench_tasks.measure.cores import caches_of, lane_cores
from opbench_tasks.measure.dealing import Dealer, Timed, timed_on
from opbench_tasks.measure.interpreters import (
    Interpreters,
    end_all_but,
    end_generation,
    interpreters_of,
)
from opbench_tasks.measure.job import BUILT_IN, CANDIDATE, Job, home_of
from opbench_tasks.measure.lane import Common, Lane
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.memory import MemoryBudget
from opbench_tasks.measure.planner import Planner
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.room import Room
from opbench_tasks.measure.rounds import shuffled
from opbench_tasks.measure.secret_names import Config
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing

_FILES_OF_A_PROBE = 8


class Wave:
    """Its sides are the target under test and, if there is one, the baseline."""

    def __init__(self, sides: Sequence[Interpreters], timing: Timing, pinned: bool) -> None:
        self.target, self._common = sides[CANDIDATE].target, Common(sides, timing)
        self._lane_cores = lane_cores(timing, self._common.threads) if pinned else [[]]
        self._memory = MemoryBudget.now(timing, len(sides))
        self._planner = Planner(sides[CANDIDATE], timing)
        self._token = secrets.token_hex(4)
        self._hung: dict[str, ProbeFailure] = {}  # By file.
        self.lane = Lane(self._common, self._lane_cores[0], self._memory)  # None runs beside it.

    @property
    def id(self) -> str:
        """Where probes are forks, it starts with their interpreters' generation and a dot."""
        sides = self._common.sides
        if not any(side.are_forked for side in sides):
            return self._token
        return f"{digest(*(side.generation for side in sides))[:8]}.{self._token}"

    def probe(self, file: str | None = None) -> Probe:
        """Give a probe of the target under test that times nothing. See `Planner.probe`."""
        return self._planner.probe(file)

    def load(self, file: str, probe: Probe | None = None) -> list[Config]:
        """Return the configs that a file declares. One that has hung is not waited for again."""
        if file in self._hung:
            raise self._hung[file]
        try:
            return list((probe or self.probe(file)).ask("load", file=file))
        except ProbeFailure as failure:
            if failure.status == Status.TIMEOUT:
                self._hung[file] = failure
                logging.getLogger("opbench").warning("%s: %s. %s", file, failure, TO_EXCLUDE)
            raise

    def allow_preloading(self) -> None:
        """Let the interpreters import the parts of torch that the cases turn out to need."""
        self._common.sides[CANDIDATE].may_preload = True

    def show_ending_probes(self, look: Callable[[Probe], None]) -> None:
        """Have `look` called on one of each set of the candidate's probes that has timed a case."""
        self._common.last_look = look

    def launch(self) -> None:
        """Let all the interpreters import torch, side by side."""
        numbers = range(self._memory.most_probes)
        for side, number in shuffled([(s, n) for s in self._common.sides for n in numbers]):
            side.launch(number)

    def measure(
        self, case: Case, effort: int = 1, inspect: bool = True, **instead: str
    ) -> list[Measurement]:
        """Measure one case on each side, with no other beside it."""
        self._planner.close()  # It may hold a GPU.
        return self.lane.measure(Job(case, effort, inspect, limits=True, instead=instead)) or []

    def measure_each(
        self, jobs: Sequence[Job], is_wanted: Callable[[Job], bool] = lambda _: True
    ) -> Generator[Timed, None, None]:
        """Yield the jobs as they end. `is_wanted` is asked about each when its turn comes."""
        self._start(jobs)
        shared = [job for job in jobs if not job.needs_the_machine]
        lanes = self._lanes(len(shared))
        yield from self._alone([job for job in jobs if job.needs_the_machine], is_wanted)
        if len(lanes) > 1:
            self.lane.close()
            dealer = Dealer(shared, is_wanted)
            yield from dealer.run(lanes, self._common.stopped)
            shared = dealer.put_off
        yield from self._alone(shared, is_wanted)
        self.lane.close()

    def renew(self, interpreters: bool) -> None:
        """Become the next wave, with fresh probes and perhaps a new generation of interpreters."""
        self.close()
        self._token = secrets.token_hex(4)
        if interpreters or not all(side.are_forked for side in self._common.sides):
            end_generation(self._common.sides)

    def close(self) -> None:
        """End its probes. The interpreters live for as long as anything is open on their target."""
        self._planner.close()
        self.lane.close()

    def _start(self, jobs: Sequence[Job]) -> None:
        self._planner.close()
        end_all_but(sides := self._common.sides)
        self.launch()
        for side in sides:
            side.preload(job.case.file for job in jobs if home_of(job.case.file) == BUILT_IN)
        numbers = range(self._memory.most_probes)
        threads = ThreadPoolExecutor(len(sides) * len(numbers))
        try:
            for started in [threads.submit(side.ready, n) for side in sides for n in numbers]:
                started.result()
        finally:  # An interruption must not wait for them. They end with their interpreters.
            threads.shutdown(wait=False)

    def _alone(self, jobs: Sequence[Job], is_wanted: Callable[[Job], bool]) -> Iterator[Timed]:
        homes = {home: n for n, home in enumerate(dict.fromkeys(job.home for job in jobs))}
        for job in filter(is_wanted, sorted(jobs, key=lambda job: homes[job.home])):
            yield from filter(None, [timed_on(self.lane, job)])

    def _lanes(self, jobs: int) -> list[Lane]:
        # Each lane of fresh interpreters would hold as much as all the forks do.
        most = self._memory.most_lanes if all(s.are_forked for s in self._common.sides) else 1
        cores = self._lane_cores[: min(jobs, most)]
        if len(cores) < 2:
            return []
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        needed = (
            1024
            + _FILES_OF_A_PROBE * len(cores) * len(self._common.sides) * self._memory.most_probes
        )
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(needed, hard)), hard))
        memory = replace(self._memory, lanes=len(cores))
        caches = [caches_of(own[0]) for own in cores]
        rooms = {one: Room(one) for one in caches}
        return [
            Lane(self._common, own, memory, rooms[one])
            for own, one in zip(cores, caches, strict=True)
        ]


@contextlib.contextmanager
def open_wave(targets: Sequence[Target], timing: Timing, pinned: bool = True) -> Iterator[Wave]:
    with (
        interpreters_of(targets, timing) as sides,
        contextlib.closing(Wave(sides, timing, pinned)) as wave,
    ):
        yield wave


@contextlib.contextmanager
def open_wave_of_variants(targets: Sequence[Target], timing: Timing) -> Iterator[Wave]:
    """Both sides are forks of the same interpreters, of the first target."""
    with (
        interpreters_of(targets[:1], timing) as sides,
        contextlib.closing(Wave([*sides, *sides], timing, pinned=True)) as wave,
    ):
        yield wave
