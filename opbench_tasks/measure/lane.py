"""Some cores, and the probes that time one case after another on them."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import Reason, Status
from opbench_tasks.measure.cards import EXCLUSIVE, is_refused_a_context
from opbench_tasks.measure.cores import cpu_quota, running_on
from opbench_tasks.measure.inspecting import with_agreement, with_facts, with_loaded_code
from opbench_tasks.measure.interpreters import Interpreters
from opbench_tasks.measure.job import CANDIDATE, Job
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.memory import MemoryBudget
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.room import Room
from opbench_tasks.measure.rounds import shuffled, time_case
from opbench_tasks.measure.timing import Timing

_MOST_FORKING_S = 0.2  # Any more was for starting interpreters, which the next wave is spared.


@dataclass
class Common:
    """What all the lanes of a wave share."""

    sides: Sequence[Interpreters]
    timing: Timing
    stopped: threading.Event = field(default_factory=threading.Event)
    timers: dict[str, str] = field(default_factory=dict)  # By case: what earlier waves have used.
    # It is shown one of the candidate's probes before each set of them ends.
    last_look: Callable[[Probe], None] = lambda _: None

    @property
    def threads(self) -> int:
        return max(side.target.thread_count(self.timing) for side in self.sides)


class _ForkAgain(Exception):
    """The interpreters will now import what each of these probes would."""


class Lane:
    """Forks probes when they are needed, and replaces those that a case has harmed.

    Its probes have one `home`: whatever a file sets at its top must reach no other file's cases.
    """

    def __init__(
        self, common: Common, cores: list[int], memory: MemoryBudget, room: Room | None = None
    ) -> None:
        """A lane with no `room` to share has the machine to itself."""
        self.cores, self.home = cores, ""
        self._common, self._memory, self._room = common, memory, room
        self._probes: list[list[Probe]] = [[] for _ in common.sides]
        self._is_used = self._has_learnt = False

    def sides(self, count: int, home: str) -> list[list[Probe]]:
        """Give so many probes on each side, as far as memory allows."""
        count, common = min(count, self._memory.most_probes), self._common
        # All go together, so that both sides have been through the same cases.
        is_whole = all(len(own) == count and all(p.usable for p in own) for own in self._probes)
        if home == self.home and is_whole:
            return self._probes
        self.close()
        self.home, self._is_used = home, False
        # Whoever comes first may get the better memory.
        turns = shuffled([(side, n) for side in range(len(common.sides)) for n in range(count)])
        for side, number in turns:
            common.sides[side].launch(number)
        made = {}
        with contextlib.ExitStack() as on_failure:
            for side, number in turns:
                interpreters = common.sides[side]
                probe = made[side, number] = interpreters.probe(number, common.timing, self.cores)
                on_failure.callback(probe.close)
                probe.limit_bytes, probe.stopped = self._memory.limit_bytes(count), common.stopped
                threads = interpreters.target.thread_count(common.timing)
                with contextlib.suppress(ProbeFailure):  # The case will be told how it died.
                    probe.ask("settle_on", threads=threads, cores=self.cores)
            on_failure.pop_all()
        self._probes = [[made[side, n] for n in range(count)] for side in range(len(common.sides))]
        return self._probes

    def seating(self, case: Case) -> tuple[int, list[int]]:
        """Return the threads of the target under test, and the cores."""
        timing = self._common.timing
        if case.all_threads:
            cores = timing.all_cores()
            return max(1, int(min(len(cores), cpu_quota()))), cores if self.cores else []
        return self._common.sides[CANDIDATE].target.thread_count(timing), self.cores

    def measure(self, job: Job) -> list[Measurement] | None:
        """Measure the case on each side. Return None if it may need the other lanes' memory.

        If one side needs fewer probes or another timer, so it is for both.
        """
        common = self._common
        timing, count = common.timing, self._memory.most_probes
        timers = {} if job.instead else common.timers
        job = replace(job, timer=timers.get(job.case.case_id))
        while True:
            if job.unused_heap and self._is_used:
                self.close()
            started_s = time.monotonic()
            self.sides(count, job.home)
            forking_s = min(time.monotonic() - started_s, _MOST_FORKING_S)
            try:
                was_used, found = self._is_used, self._attempt(job, timing, count, forking_s)
            except _ForkAgain:
                self.close()
                continue
            shortages = [measurement.shortage for measurement in found]
            # Recording a graph may also abort.
            spoilt = {m.status for m in found} & {Status.UNCAPTURABLE, Status.CRASHED}
            if spoilt and timing.cuda_graphs and job.case.device == "cuda":
                timing = replace(timing, cuda_graphs=False)
            elif was_used and job.case.device == "cpu" and any(one.maps_blocks for one in found):
                job = replace(job, unused_heap=True)
            elif self._room and any(map(self._memory.is_short, shortages)):
                self.close()
                return None
            elif count > 1 and any(map(self._memory.fewer_may_fit, shortages)):
                count //= 2
            elif any(is_refused_a_context(one.error or "") for one in found):
                if count == 1 or len(found) > 1:
                    return [_skipped(one, Reason.GPU_EXCLUSIVE, EXCLUSIVE) for one in found]
                count = 1
            elif all(map(self._memory.is_too_small, shortages)):
                why = "too large for this machine's memory"
                return [_skipped(one, Reason.TOO_LARGE, f"{why}: {one.error}") for one in found]
            else:
                if found[CANDIDATE].timer and all(m.status == Status.OK for m in found):
                    timers[job.case.case_id] = found[CANDIDATE].timer or ""
                return found

    @contextlib.contextmanager
    def probes_for(
        self, case: Case, count: int
    ) -> Iterator[tuple[list[list[Probe]], dict[str, Any]]]:
        """Give each side's probes, and the case's seat for their `prepare`; release them after."""
        sides, (threads, cores) = self.sides(count, Job(case).home), self.seating(case)
        self._is_used = True
        # This thread only waits while a probe works. On the same cores, no block must wake one.
        with running_on(cores):
            yield sides, {"threads": threads, "cores": cores} if case.all_threads else {}
        if not all(_is_released(probe) for probes in sides for probe in probes):
            self.close()

    def close(self) -> None:
        probes, self._probes = self._probes, [[] for _ in self._probes]
        try:
            if self._is_used and not self._common.stopped.is_set():
                for probe in [probe for probe in probes[CANDIDATE] if probe.usable][:1]:
                    self._common.last_look(probe)
        finally:
            for probe in (probe for own in probes for probe in own):
                probe.close()

    def _learn_imports(self, side: int, modules: list[str]) -> None:
        if not self._has_learnt and self._common.sides[side].learn_imports(modules):
            for other in self._common.sides:  # Most likely it needs the same.
                other.learn_imports(modules)
            self._has_learnt = True
            raise _ForkAgain

    def _attempt(self, job: Job, timing: Timing, count: int, forking_s: float) -> list[Measurement]:
        room_for = self._room.claim if self._room else _no_room
        with self.probes_for(job.case, count) as (sides, seating):
            threads, cores = self.seating(job.case)
            pause = max(threads, self._common.threads) > 1
            found = time_case(
                job, sides, timing, pause, forking_s, room_for, self._learn_imports, **seating
            )
            if job.trace_code:
                found = [*map(with_loaded_code, found, (probes[0] for probes in sides))]
            if job.inspect and job.of_variants:
                with room_for(found[CANDIDATE].footprint_bytes):
                    found = with_agreement(found, [probes[0] for probes in sides], job)
            elif job.inspect and timing.inspect:
                # The machine's limits are measured on as much data as the case has.
                with room_for(found[CANDIDATE].footprint_bytes if job.limits else 0):
                    found = with_facts(found, [probes[0] for probes in sides], job.limits)
        return [replace(one, threads=threads, pinned_cores=cores) for one in found]


def _skipped(measurement: Measurement, code: Reason, why: str) -> Measurement:
    return replace(measurement, status=Status.SKIPPED, skip_reason=code, error=why)


def _no_room(_: int) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def _is_released(probe: Probe) -> bool:
    """End its case, and say whether it is as fit for the next as it was for this."""
    with contextlib.suppress(ProbeFailure):
        return probe.usable and bool(probe.ask("release"))
    return False
