"""Reuses a lane's probe processes from case to case, and replaces any that a case has damaged."""

import contextlib
from collections.abc import Iterator, Sequence

from opbench_tasks.measure.cores import running_on
from opbench_tasks.measure.crew import Crew, Group, fork_probes
from opbench_tasks.measure.interpreters import ResidentProbes
from opbench_tasks.measure.job import CANDIDATE, Job
from opbench_tasks.measure.memory import MemoryBudget
from opbench_tasks.measure.probe import Probe
from opbench_tasks.measure.wave_state import WaveState


class CrewKeeper:
    """Provides the probe processes for each job of a lane, reusing them where that is safe.

    Probes are reused only among jobs with the same `isolation_key`, so that settings made when one
    benchmark file is imported cannot affect another file's cases.
    """

    def __init__(self, state: WaveState, places: Sequence[list[int]], memory: MemoryBudget) -> None:
        self._state, self._places, self._memory = state, places, memory
        self._crew: Crew | None = None
        self._job: Job | None = None  # The job that the current probes were forked for.
        self.is_used = False  # Whether the current probes have been given a case.

    def crew_for(self, job: Job, count: int) -> Crew:
        """Return `count` probes for each build, or for each variant that needs separate probes."""
        state, groups = self._state, self._groups(job)

        def will_do(crew: Crew) -> bool:
            # All probes are replaced together, so that both builds have run the same cases.
            has_enough = len(crew.probes) >= len(groups) and len(crew.probes[0]) == count
            return has_enough and crew.is_whole

        may_reuse = self._job and state.purpose(self._job) == state.purpose(job)
        if self._crew and may_reuse and will_do(self._crew):
            return self._crew
        self.close()
        residents = self._take_residents() if job.is_on_a_device else []
        own = next((one for one in residents if one.purpose == self._state.purpose(job)), None)
        crew = own and self._crew_of(own.probes)
        self._job, self.is_used = job, bool(crew and will_do(crew))
        for one in residents:
            if not (one is own and self.is_used):
                one.close()
        if not (crew and self.is_used):
            crew = self._crew_of(fork_probes(groups, count, state.timing, self._places))
        self._crew = crew
        limit_bytes = self._memory.limit_bytes(count * len(crew.probes) // len(state.sides))
        for probe in (probe for probes in crew.probes for probe in probes):
            probe.limit_bytes, probe.stopped = limit_bytes, state.stopped
        crew.spread()
        if not self.is_used:
            crew.load([group.file for group in groups], in_turn=state.threads > 1)
        return crew

    @contextlib.contextmanager
    def working(self, crew: Crew, cores: list[int]) -> Iterator[None]:
        """Run one case on `cores`, and afterwards close the probes unless all are reusable."""
        self.is_used, is_fit = True, False
        try:
            # This thread only waits while a probe works. Pinning it to the same cores means that no
            # timed block has to wake an idle core.
            with running_on(cores):
                yield
            is_fit = crew.release()
        finally:
            if not is_fit:
                self.close()

    def rest(self) -> None:
        """Close the probes at the end of a wave, but keep any that hold a GPU for the next wave."""
        if not (self._crew and self._job and self._job.is_on_a_device):
            self.close()
            return
        self._call_last_look()
        residents = ResidentProbes(self._state.purpose(self._job), self._crew.probes)
        for side in self._state.sides:
            side.residents = residents
        self._crew = None

    def close(self) -> None:
        try:
            self._call_last_look()
        finally:
            if self._crew:
                self._crew.close()
            self._crew = None

    def _call_last_look(self) -> None:
        if self._crew and self.is_used and not self._state.stopped.is_set():
            usable = [probe for probe in self._crew.probes[CANDIDATE] if probe.usable]
            if usable:
                self._state.last_look(usable[0])

    def _take_residents(self) -> list[ResidentProbes]:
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
            own = 1 if self._state.share_probes(job) else len(cases)
            return [Group(sides[CANDIDATE], job.case.file)] * own
        files = [None if "script" in job.instead else case.file for case in cases]
        return [*map(Group, sides, files)]
