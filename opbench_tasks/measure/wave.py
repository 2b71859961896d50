"""A wave times each case once in a set of probe processes, on all the machine's lanes."""

import contextlib
import itertools
import logging
import resource
import secrets
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from dataclasses import replace

from opbench_probe.messages.explaining import Record, Recording
from opbench_probe.messages.listing import ListConfigs, NameCases, Naming
from opbench_tasks.base.cases import TO_EXCLUDE, Case
from opbench_tasks.base.verdicts import Status
from opbench_tasks.measure.cache_budget import CacheBudget
from opbench_tasks.measure.contenders import shuffled
from opbench_tasks.measure.cores import caches_of, lane_cores, places_to_build
from opbench_tasks.measure.crew import Group, get_ready
from opbench_tasks.measure.dealing import Dealer, Timed, timed_on
from opbench_tasks.measure.interpreters import (
    Interpreters,
    end_all_but,
    end_generation,
    generation,
    interpreters_of,
)
from opbench_tasks.measure.job import (
    BASELINE,
    BUILT_IN,
    CANDIDATE,
    Job,
    is_a_script,
    isolation_key_of,
)
from opbench_tasks.measure.lane import DEVICE_PROBES, Lane
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.memory import MemoryBudget
from opbench_tasks.measure.planner import Planner
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.secret_names import Config, masked_configs, masked_naming
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave_state import WaveState

_FILES_OF_A_PROBE = 8

_turns = itertools.count()


class Wave:
    """One pass of timing over a list of cases.

    `sides` holds the interpreters of the target under test and, if there is one, of the baseline.
    """

    def __init__(self, sides: Sequence[Interpreters], timing: Timing, pinned: bool) -> None:
        self.target, self._state = sides[CANDIDATE].target, WaveState(sides, timing)
        self._lane_cores = lane_cores(timing, self._state.threads) if pinned else [[]]
        self._places = places_to_build(timing, self._state.threads)
        self._memory = MemoryBudget.now(timing, len(sides))
        # Successive waves plan on different cores, since two targets may be planned at once.
        self._planner = Planner(
            sides[CANDIDATE], timing, self._places[next(_turns) % len(self._places)]
        )
        self._token = secrets.token_hex(4)
        self._hung: dict[str, ProbeFailure] = {}  # By file.
        # The lane for jobs that run alone.
        self.lane = Lane(self._state, self._places if pinned else [[]], self._memory)

    @property
    def id(self) -> str:
        """The wave's id: the id of its generation of interpreters, a dot, and a random token."""
        return f"{generation()}.{self._token}"

    def probe(self, file: str | None = None) -> Probe:
        """Return a probe of the target under test for untimed requests. See `Planner.probe`."""
        return self._planner.probe(file)

    def keep_probe_for(self, file: str) -> None:
        """Record that the planning probe has loaded only `file`, so it can be reused for it."""
        self._planner.file = file

    def load(self, file: str, probe: Probe | None = None) -> list[Config]:
        """Load a benchmark file in a probe, and return the configs that it declares.

        A file that has timed out once raises the same failure again without being loaded.
        """
        if file in self._hung:
            raise self._hung[file]
        try:
            configs = masked_configs((probe or self.probe(file)).ask(ListConfigs(file)))
        except ProbeFailure as failure:
            if failure.status == Status.TIMEOUT:
                self._hung[file] = failure
                logging.getLogger("opbench").warning("%s: %s. %s", file, failure, TO_EXCLUDE)
            raise
        self._state.sides[CANDIDATE].places |= {
            (config.config_id, variant): place
            for config in configs
            for variant, place in [
                ("", min(config.places.values(), default=0)),
                *config.places.items(),
            ]
        }
        return configs

    def name_cases(
        self, config: Config, operators: Collection[str], without_init_as: str | None = None
    ) -> Naming:
        request = NameCases(config.file, config.config_id, without_init_as)
        return masked_naming(self.probe(config.file).ask(request), config, operators)

    def ask_baseline(self, request: Record) -> Recording:
        """Send the request to a fresh probe of the baseline, and return the reply."""
        side, timing = self._state.sides[BASELINE], self._state.timing
        with contextlib.closing(
            side.probe(0, timing, self.lane.cores, request.address.file)
        ) as probe:
            probe.limit_bytes = self._memory.limit_bytes(1)
            return probe.ask(request)

    def show_ending_probes(self, look: Callable[[Probe], None]) -> None:
        """Register `look` to be called with one candidate probe whenever a set of probes that has
        timed a case is about to be closed or set aside.
        """
        self._state.last_look = look

    def launch(self, files: Sequence[str] = ()) -> None:
        """Start the interpreters in the background, and preload the first user file's libraries.

        Only as many interpreters as an accelerator case needs preload them, because importing a
        library may open the device.
        """
        numbers = range(self._memory.most_probes)
        for side, number in shuffled([(s, n) for s in self._state.sides for n in numbers]):
            side.launch(number)
        if user_files := [file for file in files if isolation_key_of(file) != BUILT_IN]:
            for_each_side = [user_files[0]] * len(self._state.sides)
            self._get_ready(for_each_side, numbers[:DEVICE_PROBES], wait=False)

    def has_probes_for(self, job: Job) -> bool:
        """Return whether accelerator probes kept from an earlier wave can run this job."""
        residents = self._state.sides[CANDIDATE].residents
        return bool(residents and residents.purpose == self._state.purpose(job))

    def measure(
        self, case: Case, effort: int = 1, inspect: bool = True, **instead: str
    ) -> list[Measurement]:
        """Measure one case in each build, with no other case running at the same time."""
        self._planner.close()  # The planning probe may hold a GPU.
        return self.lane.measure(Job(case, effort, inspect, limits=True, instead=instead)) or []

    def measure_each(
        self, jobs: Sequence[Job], is_wanted: Callable[[Job], bool] = lambda _: True
    ) -> Generator[Timed, None, None]:
        """Time the jobs, and yield each result when it is ready.

        `is_wanted` is called just before a job would start, and the job is skipped if it returns
        False.
        """
        jobs = self._with_scripts_in_order(jobs)
        shared = [job for job in jobs if not job.needs_the_machine]
        self._start(jobs, shared)
        lanes = self._lanes(len({j.case.file if is_a_script(j.case.file) else j for j in shared}))
        yield from self._alone([job for job in jobs if job.is_on_a_device], is_wanted)
        self.lane.rest()
        on_all_threads = [job for job in jobs if job.needs_the_machine and not job.is_on_a_device]
        yield from self._alone(on_all_threads, is_wanted)
        if len(lanes) > 1:
            self.lane.close()
            dealer = Dealer(shared, is_wanted)
            yield from dealer.run(lanes, self._state.stopped)
            shared = dealer.put_off
        yield from self._alone(shared, is_wanted)
        self.lane.rest()

    def renew(self, interpreters: bool, on_devices: bool = False) -> None:
        """Close the probes and take a new id, so that this object serves as the next wave.

        If `interpreters` is true, the interpreters are restarted too. They are also restarted if
        probes cannot be forked, unless `on_devices` says that the next wave has only accelerator
        cases.
        """
        self.close()
        self._token = secrets.token_hex(4)
        if interpreters or not (on_devices or all(side.are_forked for side in self._state.sides)):
            end_generation(self._state.sides)

    def close(self) -> None:
        """Close the wave's probes. The interpreters stay alive while their target is in use."""
        self._planner.close()
        self.lane.close()

    def _get_ready(self, files: Sequence[str], numbers: range, wait: bool = True) -> None:
        """Have each build's interpreters with these `numbers` preload the imports of its file.

        `files` has one entry for each build. The work is spread over the cores.
        """
        wanted = [
            (Group(side, file), number, self._places[(place + number) % len(self._places)])
            for place, (side, file) in enumerate(zip(self._state.sides, files, strict=True))
            for number in numbers
        ]
        get_ready(shuffled(wanted), wait)

    def _with_scripts_in_order(self, jobs: Sequence[Job]) -> list[Job]:
        """Reorder the jobs of timer scripts to match the order of the scripts' timer calls.

        A single run of a script can reach all its cases only in that order.
        """
        places = self._state.sides[CANDIDATE].places
        of_scripts = [job for job in jobs if is_a_script(job.case.file)]

        def place_of(job: Job) -> int:
            config_id = job.case.config_id
            return places.get((config_id, job.case.variant), places.get((config_id, ""), 0))

        ordered = iter(sorted(of_scripts, key=place_of))
        return [next(ordered) if is_a_script(job.case.file) else job for job in jobs]

    def _start(self, jobs: Sequence[Job], shared: Sequence[Job]) -> None:
        """Close what the jobs do not need, and preload imports before the lanes start."""
        self._planner.close()
        end_all_but(sides := self._state.sides)
        built_in = [job.case.file for job in jobs if isolation_key_of(job.case.file) == BUILT_IN]
        for side in sides:
            side.preloads.add_built_in_files(built_in)
        if shared:
            files = [case.file for case in shared[0].cases(len(sides))][: len(sides)]
            self._get_ready(files, range(self._memory.most_probes))

    def _alone(self, jobs: Sequence[Job], is_wanted: Callable[[Job], bool]) -> Iterator[Timed]:
        order = {key: n for n, key in enumerate(dict.fromkeys(job.isolation_key for job in jobs))}
        for job in filter(is_wanted, sorted(jobs, key=lambda job: order[job.isolation_key])):
            if timed := timed_on(self.lane, job):
                yield timed

    def _lanes(self, jobs: int) -> list[Lane]:
        # Without forking, probes share no memory, so one lane needs as much as all forked lanes.
        most = self._memory.most_lanes if all(s.are_forked for s in self._state.sides) else 1
        cores = self._lane_cores[: min(jobs, most)]
        if len(cores) < 2:
            return []
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        needed = (
            1024
            + _FILES_OF_A_PROBE * len(cores) * len(self._state.sides) * self._memory.most_probes
        )
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(needed, hard)), hard))
        memory = replace(self._memory, lanes=len(cores))
        caches = [caches_of(own[0]) for own in cores]
        budgets = {one: CacheBudget(one) for one in caches}
        return [
            Lane(self._state, [own], memory, budgets[one])
            for own, one in zip(cores, caches, strict=True)
        ]


@contextlib.contextmanager
def open_wave(targets: Sequence[Target], timing: Timing, pinned: bool = True) -> Iterator[Wave]:
    with (
        interpreters_of(targets, timing) as sides,
        contextlib.closing(Wave(sides, timing, pinned)) as wave,
    ):
        yield wave
