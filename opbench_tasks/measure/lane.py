"""Some cores, and the probes that time one case after another on them."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from opbench_probe.messages.timing import Build
from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import Reason, Status
from opbench_tasks.measure.building import (
    Known,
    NeedsOwnProbes,
    build,
    build_request,
    choose_timers,
    warm_up,
)
from opbench_tasks.measure.cards import EXCLUSIVE, is_refused_a_context
from opbench_tasks.measure.contenders import Contender, VariantFailed
from opbench_tasks.measure.cores import cpu_quota, running_on
from opbench_tasks.measure.crew import Crew, Group, fork_probes
from opbench_tasks.measure.inspecting import (
    Measurements,
    add_agreements,
    add_facts,
    add_loaded_code,
)
from opbench_tasks.measure.interpreters import Interpreters, Residents
from opbench_tasks.measure.job import CANDIDATE, Job, is_a_script
from opbench_tasks.measure.measurement import Measurement, is_mapped
from opbench_tasks.measure.memory import MemoryBudget
from opbench_tasks.measure.probe import Probe
from opbench_tasks.measure.room import Room
from opbench_tasks.measure.rounds import time_rounds
from opbench_tasks.measure.timing import Timing

_MOST_FORKING_S = 0.2  # Any more was for starting interpreters, which the next wave is spared.
DEVICE_PROBES = 2  # A side. Each takes seconds to open the device, and kernels hardly vary by them.


@dataclass
class WaveState:
    """What all the lanes of a wave share."""

    sides: Sequence[Interpreters]
    timing: Timing
    stopped: threading.Event = field(default_factory=threading.Event)
    known: dict[tuple[Interpreters, str], Known] = field(default_factory=dict)  # By side and case.
    apart: set[str] = field(default_factory=set)  # The configs whose variants need own probes.
    # It is shown one of the candidate's probes before each set of them ends.
    last_look: Callable[[Probe], None] = lambda _: None

    @property
    def threads(self) -> int:
        return max(side.target.thread_count(self.timing) for side in self.sides)


class _ForkAgain(Exception):
    """The interpreters will now import what each of these probes would."""


class _NeedsAnUnusedHeap(Exception):
    """See `is_mapped`."""


class Lane:
    """Forks probes when they are needed, and replaces those that a case has harmed.

    Its probes have one `home`: whatever a file sets at its top must reach no other file's cases.
    """

    def __init__(
        self,
        state: WaveState,
        places: Sequence[list[int]],
        memory: MemoryBudget,
        room: Room | None = None,
    ) -> None:
        """It times on the first of the `places`. With no `room` to share, it has the machine."""
        self.cores, self._places = places[0], places
        self._state, self._memory, self._room = state, memory, room
        self._crew: Crew | None = None
        self._job: Job | None = None  # The one that its probes were forked for.
        self._is_used = False

    def seating(self, case: Case) -> tuple[int, list[int]]:
        """Return the threads of the target under test, and the cores."""
        timing = self._state.timing
        if case.all_threads:
            cores = timing.all_cores()
            return max(1, int(min(len(cores), cpu_quota()))), cores if self.cores else []
        return self._state.sides[CANDIDATE].target.thread_count(timing), self.cores

    def measure(self, job: Job) -> list[Measurement] | None:
        """Measure each side or variant. Return None if it may need the other lanes' memory."""
        found: Measurements = {}
        numbers = range(len(job.cases(len(self._state.sides))))
        while left := [number for number in numbers if number not in found]:
            if (more := self._measure_some(job, left)) is None:
                return None
            if self._is_anothers_fault(job, more, left):
                self._state.apart.add(job.case.config_id)
            else:
                found |= more
        threads, cores = self.seating(job.case)
        return [replace(found[number], threads=threads, pinned_cores=cores) for number in numbers]

    @contextlib.contextmanager
    def built(self, case: Case, timing: Timing) -> Iterator[list[Contender]]:
        """Give each side's probes with the case built in them, or with their failure."""
        job, numbers = Job(case), range(len(self._state.sides))
        count = min(timing.processes, self._most_probes(job))
        for is_fresh in False, True:
            with self._working(job, count) as crew:
                contenders = self._contenders(job, numbers, crew)
                requests = self._requests(job, contenders, timing)
                build(requests, crew, lambda *_: None)
                statuses = {one.failure.status for one in contenders if one.failure}
                if is_fresh or Status.PASSED not in statuses:
                    crew.gather()
                    yield contenders
                    return
            self.close()

    def rest(self) -> None:
        """End a wave. Probes that hold a device live on for the next one."""
        if not (self._crew and self._job and self._job.is_on_a_device):
            return self.close()
        self._take_a_last_look()
        residents = Residents(self.purpose(self._job), self._crew.probes)
        for side in self._state.sides:
            side.residents = residents
        self._crew = None
        return None

    def close(self) -> None:
        try:
            self._take_a_last_look()
        finally:
            if self._crew:
                self._crew.close()
            self._crew = None

    def _take_a_last_look(self) -> None:
        if self._crew and self._is_used and not self._state.stopped.is_set():
            for probe in [probe for probe in self._crew.probes[CANDIDATE] if probe.usable][:1]:
                self._state.last_look(probe)

    def _is_anothers_fault(self, job: Job, found: Measurements, numbers: Sequence[int]) -> bool:
        """Say whether a variant that has failed beside others works alone, and fails there again.

        If it does not fail again, it is one that fails now and then.
        """
        failed = [n for n, one in found.items() if one.status in (Status.ERROR, Status.CRASHED)]
        if not (failed and len(numbers) > 1 and self._share_probes(job)):
            return False

        def works_among(some: Sequence[int]) -> bool:
            self.close()
            again = self._measure_some(replace(job, unchecked=()), some) or {}
            return failed[0] in again and again[failed[0]].status == Status.OK

        return works_among(failed) and not works_among(numbers)

    def _measure_some(self, job: Job, numbers: Sequence[int]) -> Measurements | None:
        """Measure those sides or variants, or else find one variant that fails.

        If one needs fewer probes or another timer, so it is for all.
        """
        timing, count = self._state.timing, self._most_probes(job)
        while True:
            if job.unused_heap and self._is_used and job.minds_the_heap:
                self.close()
            try:
                was_used, found = self._attempt(job, numbers, timing, count)
            except NeedsOwnProbes:
                self._state.apart.add(job.case.config_id)
                continue
            except _ForkAgain:
                self.close()
                continue
            except _NeedsAnUnusedHeap:
                job = replace(job, unused_heap=True)
                continue
            statuses = {one.status for one in found.values()}
            shortages = [one.shortage for one in found.values()]
            # Recording a graph may also abort.
            is_spoilt = statuses & {Status.UNCAPTURABLE, Status.CRASHED}
            if Status.PASSED in statuses:
                self.close()
            elif is_spoilt and timing.cuda_graphs and job.case.device == "cuda":
                timing = replace(timing, cuda_graphs=False)
            elif was_used and job.minds_the_heap and any(m.maps_blocks for m in found.values()):
                job = replace(job, unused_heap=True)
            elif self._room and any(map(self._memory.is_short, shortages)):
                self.close()
                return None
            elif count > 1 and any(map(self._memory.fewer_may_fit, shortages)):
                count //= 2
            elif any(is_refused_a_context(one.error or "") for one in found.values()):
                if count == 1 or len(self._state.sides) > 1:
                    return {
                        n: _skipped(m, Reason.GPU_EXCLUSIVE, EXCLUSIVE) for n, m in found.items()
                    }
                count = 1
            elif all(map(self._memory.is_too_small, shortages)):
                why = "too large for this machine's memory"
                return {
                    n: _skipped(m, Reason.TOO_LARGE, f"{why}: {m.error}") for n, m in found.items()
                }
            else:
                return found

    def _attempt(
        self, job: Job, numbers: Sequence[int], timing: Timing, count: int
    ) -> tuple[bool, Measurements]:
        """Return whether the probes had timed another case, and the measurements."""
        room_for, started_s = self._room.claim if self._room else _no_room, time.monotonic()
        self._crew_for(job, count)
        started_s = max(started_s, time.monotonic() - _MOST_FORKING_S)
        was_used = self._is_used
        with self._working(job, count) as crew:
            contenders = self._contenders(job, numbers, crew)
            try:
                requests = self._requests(job, contenders, timing)
                build(requests, crew, functools.partial(self._learn_imports, job))
                results = (built.result_bytes for one in contenders for built in one.built)
                if was_used and job.minds_the_heap and any(map(is_mapped, results)):
                    raise _NeedsAnUnusedHeap
                further = choose_timers(contenders)
                warm_up([*contenders, *further], crew, timing)
                setup_s = time.monotonic() - started_s
                found = time_rounds(job, contenders, further, timing, setup_s, room_for)
            except VariantFailed as failed:
                return was_used, {failed.contender.number: failed.contender.as_failed()}
            if not job.instead and all(one.status == Status.OK for one in found.values()):
                for one in contenders:
                    known = Known(one.timer, stateless=not one.built[0].restored)
                    self._state.known[self._side_of(one), one.case.case_id] = known
            self._inspect(job, contenders, crew, found)
        return was_used, found

    def _inspect(
        self, job: Job, contenders: list[Contender], crew: Crew, found: Measurements
    ) -> None:
        room_for, firsts = (
            self._room.claim if self._room else _no_room,
            [own[0] for own in crew.probes],
        )
        footprint_bytes = max(one.footprint_bytes for one in found.values())
        if job.trace_code:
            add_loaded_code(found, firsts)
        if job.unchecked:
            with room_for(footprint_bytes):
                add_agreements(found, contenders, job)
        elif job.inspect and self._state.timing.inspect and not job.variants:
            if not contenders[0].pause:
                crew.spread()
            # The machine's limits are measured on as much data as the case has.
            with room_for(footprint_bytes if job.limits else 0):
                add_facts(found, firsts, job.limits, in_turn=contenders[0].pause)

    def _contenders(self, job: Job, numbers: Collection[int], crew: Crew) -> list[Contender]:
        cases, share = job.cases(len(self._state.sides)), self._share_probes(job)
        pause = max(self.seating(job.case)[0], self._state.threads) > 1
        return [
            Contender(
                number,
                cases[number],
                crew.probes[0 if share else number],
                slot=place if share else 0,
                pause=pause,
                is_a_variant=bool(job.variants),
            )
            for place, number in enumerate(numbers)
        ]

    def _requests(
        self, job: Job, contenders: list[Contender], timing: Timing
    ) -> dict[Contender, Build]:
        requests = {one: self._request(job, one, timing) for one in contenders}
        if not (self._share_probes(job) and len(contenders) > 1):
            return requests
        is_new = any((self._side_of(c), c.case.case_id) not in self._state.known for c in requests)
        return {
            one: replace(request, has_rivals=True, watches_rivals=is_new)
            for one, request in requests.items()
        }

    def _request(self, job: Job, contender: Contender, timing: Timing) -> Build:
        """It also gives the contender the timer that it is known to need."""
        request = replace(
            build_request(contender.case, timing),
            slot=contender.slot,
            clocked=True,
            resize=job.instead.get("resize", ""),
            script=job.instead.get("script", ""),
        )
        if job.case.all_threads:
            threads, cores = self.seating(job.case)
            request = replace(request, threads=threads, cores=cores)
        known = self._state.known.get((self._side_of(contender), contender.case.case_id))
        if not known or job.instead:
            return request
        contender.timer = "" if known.timer == "graph" and not timing.cuda_graphs else known.timer
        return replace(request, stateless=known.stateless)

    def _side_of(self, contender: Contender) -> Interpreters:
        return self._state.sides[CANDIDATE if contender.is_a_variant else contender.number]

    def _share_probes(self, job: Job) -> bool:
        """Say whether it has variants that take turns in the same probes.

        A script's do not: each runs its own set-up, which may set anything.
        """
        are_apart = is_a_script(job.case.file) or job.case.config_id in self._state.apart
        return bool(job.variants) and not are_apart

    def _learn_imports(self, job: Job, contenders: list[Contender], do_others_wait: bool) -> None:
        learnt = [
            self._side_of(one).learn_imports(one.case.file, one.built[-1].imports, self.cores)
            for one in contenders
            if "script" not in job.instead
        ]
        if any(learnt) and do_others_wait:
            raise _ForkAgain

    def _most_probes(self, job: Job) -> int:
        most = self._memory.most_probes
        return min(most, DEVICE_PROBES) if job.is_on_a_device else most

    @contextlib.contextmanager
    def _working(self, job: Job, count: int) -> Iterator[Crew]:
        """Give the probes for a job, and release them after it."""
        crew = self._crew_for(job, count)
        self._is_used, is_fit = True, False
        try:
            # This thread only waits while a probe works. On the same cores, no block must wake one.
            with running_on(self.seating(job.case)[1]):
                yield crew
            is_fit = crew.release()
        finally:
            if not is_fit:
                self.close()

    def _crew_for(self, job: Job, count: int) -> Crew:
        """Give so many probes for each side, or for each variant that needs its own."""
        state, groups = self._state, self._groups(job)

        def will_do(crew: Crew) -> bool:
            # All go together, so that both sides have been through the same cases.
            has_enough = len(crew.probes) >= len(groups) and len(crew.probes[0]) == count
            return has_enough and crew.is_whole

        is_at_home = self._job and self.purpose(self._job) == self.purpose(job)
        if self._crew and is_at_home and will_do(self._crew):
            return self._crew
        self.close()
        residents = self._take_residents() if job.is_on_a_device else []
        own = next((one for one in residents if one.purpose == self.purpose(job)), None)
        crew = own and self._crew_of(own.probes)
        self._job, self._is_used = job, bool(crew and will_do(crew))
        for one in residents:
            if not (one is own and self._is_used):
                one.close()
        if not (crew and self._is_used):
            crew = self._crew_of(fork_probes(groups, count, state.timing, self._places))
        self._crew = crew
        limit_bytes = self._memory.limit_bytes(count * len(crew.probes) // len(state.sides))
        for probe in (probe for probes in crew.probes for probe in probes):
            probe.limit_bytes, probe.stopped = limit_bytes, state.stopped
        crew.spread()
        if not self._is_used:
            crew.load([group.file for group in groups], in_turn=state.threads > 1)
        return crew

    def _take_residents(self) -> list[Residents]:
        residents = [side.residents for side in self._state.sides if side.residents]
        for side in self._state.sides:
            side.residents = None
        return residents

    def _crew_of(self, probes: list[list[Probe]]) -> Crew:
        counts = [side.target.thread_count(self._state.timing) for side in self._state.sides]
        return Crew(probes, counts * (len(probes) // len(counts)), self._places)

    def _groups(self, job: Job) -> list[Group]:
        sides, cases = self._state.sides, job.cases(len(self._state.sides))
        if job.variants:
            own = 1 if self._share_probes(job) else len(cases)
            return [Group(sides[CANDIDATE], job.case.file)] * own
        files = [None if "script" in job.instead else case.file for case in cases]
        return [*map(Group, sides, files)]

    def purpose(self, job: Job) -> object:
        """Probes serve one job after another for as long as this stays the same."""
        of_the_baseline = job.baseline and Job(job.baseline).home
        return [*self._state.sides], self._state.timing, job.home, of_the_baseline


def _skipped(measurement: Measurement, code: Reason, why: str) -> Measurement:
    return replace(measurement, status=Status.SKIPPED, skip_reason=code, error=why)


def _no_room(_: int) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()
