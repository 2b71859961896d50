"""A lane times cases one after another on fixed cores, and retries them with fallbacks."""

import contextlib
import functools
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from opbench_probe.base.protocol import TIMER_THREADS
from opbench_probe.messages.timing import Build
from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import Reason, Status
from opbench_tasks.measure.building import (
    KnownSetup,
    NeedsOwnProbes,
    build,
    build_request,
    choose_timers,
    warm_up,
)
from opbench_tasks.measure.cache_budget import CacheBudget
from opbench_tasks.measure.cards import EXCLUSIVE, is_refused_a_context
from opbench_tasks.measure.contenders import Contender, VariantFailed
from opbench_tasks.measure.cores import cpu_quota
from opbench_tasks.measure.crew import Crew
from opbench_tasks.measure.crew_keeper import CrewKeeper
from opbench_tasks.measure.inspecting import (
    Measurements,
    add_agreements,
    add_checks,
    add_facts,
    add_failures_of_tests,
    add_loaded_code,
)
from opbench_tasks.measure.interpreters import Interpreters
from opbench_tasks.measure.job import CANDIDATE, Job
from opbench_tasks.measure.measurement import Measurement, is_mapped
from opbench_tasks.measure.memory import MemoryBudget
from opbench_tasks.measure.rounds import time_rounds
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave_state import WaveState

# At most this much of the time to get probes counts as a case's set-up cost. The rest went into
# starting interpreters, which the next wave does not repeat.
_MOST_FORKING_S = 0.2
# The number of probes for each build on an accelerator. Each takes seconds to open the device, and
# kernel times hardly vary between processes.
DEVICE_PROBES = 2


class _ForkAgain(Exception):
    """The interpreters can now preload more imports, so the probes should be forked again."""


class _NeedsAnUnusedHeap(Exception):
    """The case allocates large blocks, so it must be timed in fresh probes. See `is_mapped`."""


class Lane:
    """Times one case after another on a fixed set of cores."""

    def __init__(
        self,
        state: WaveState,
        places: Sequence[list[int]],
        memory: MemoryBudget,
        cache_budget: CacheBudget | None = None,
    ) -> None:
        """Create a lane that times cases on the first set of cores in `places`.

        `cache_budget` is shared with the lanes that run in parallel, and is None if this lane runs
        alone.
        """
        self.cores, self._state, self._memory = places[0], state, memory
        self._cache_budget = cache_budget
        self._claim_cache = cache_budget.claim if cache_budget else _claim_nothing
        self._keeper = CrewKeeper(state, places, memory)

    def threads_and_cores(self, case: Case) -> tuple[int, list[int]]:
        """Return the number of threads and the cores with which the candidate runs `case`."""
        timing = self._state.timing
        if case.has_own_threads:
            cores = timing.all_cores()
            threads = max(1, int(min(len(cores), cpu_quota())))
            if TIMER_THREADS in case.params:
                threads = min(threads, int(case.params[TIMER_THREADS]))
                cores = cores[-threads:]
            return threads, cores if self.cores else []
        return self._state.sides[CANDIDATE].target.thread_count(timing), self.cores

    def measure(self, job: Job) -> list[Measurement] | None:
        """Measure the job's case in each build, or each of its variants.

        Return None if the job ran out of memory while other lanes were running, so that it can be
        retried alone.
        """
        found: Measurements = {}
        numbers = range(len(job.cases(len(self._state.sides))))
        threads, cores = self.threads_and_cores(job.case)
        if (named := int(job.case.params.get(TIMER_THREADS, 0))) > threads:
            why = (
                f"the case's Timer asks for {named} threads, but this machine has cores for "
                f"{threads}"
            )
            found = dict.fromkeys(
                numbers, _skipped(Measurement(Status.OK), Reason.UNSUPPORTED, why)
            )
        while left := [number for number in numbers if number not in found]:
            if (more := self._measure_some(job, left)) is None:
                return None
            if self._fails_only_among_others(job, more, left):
                self._state.apart.add(job.case.config_id)
            else:
                found |= more
        return [replace(found[number], threads=threads, pinned_cores=cores) for number in numbers]

    @contextlib.contextmanager
    def built(self, case: Case, timing: Timing) -> Iterator[list[Contender]]:
        """Build `case` in each build's probes without timing it, and yield the contenders.

        A contender that could not be built has its `failure` set.
        """
        job, numbers = Job(case), range(len(self._state.sides))
        count = min(timing.processes, self._most_probes(job))
        for is_fresh in False, True:
            crew = self._keeper.crew_for(job, count)
            with self._keeper.working(crew, self.threads_and_cores(case)[1]):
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
        self._keeper.rest()

    def close(self) -> None:
        self._keeper.close()

    def _fails_only_among_others(
        self, job: Job, found: Measurements, numbers: Sequence[int]
    ) -> bool:
        """Return whether a variant failed only because it shared probes with other variants.

        That is so if it works alone and then fails again among the others. If it does not fail
        again, its failure is intermittent and is its own.
        """
        failed = [n for n, one in found.items() if one.status in (Status.ERROR, Status.CRASHED)]
        if not (failed and len(numbers) > 1 and self._state.share_probes(job)):
            return False

        def works_among(some: Sequence[int]) -> bool:
            self.close()
            again = self._measure_some(replace(job, unchecked=()), some) or {}
            return failed[0] in again and again[failed[0]].status == Status.OK

        return works_among(failed) and not works_among(numbers)

    def _measure_some(self, job: Job, numbers: Sequence[int]) -> Measurements | None:
        """Measure the builds or variants with these `numbers`, retrying with fallbacks as needed.

        A fallback, such as fewer probes or no CUDA graph, applies to all of them. If a variant
        fails, only its failure is returned. None means that the job must be retried with no other
        lane running.
        """
        timing, count = self._state.timing, self._most_probes(job)
        while True:
            if job.unused_heap and self._keeper.is_used and job.depends_on_the_heap:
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
            # Capturing a CUDA graph may also crash the process.
            is_spoilt = statuses & {Status.UNCAPTURABLE, Status.CRASHED}
            if Status.PASSED in statuses:
                self.close()
            elif is_spoilt and timing.cuda_graphs and job.case.device == "cuda":
                timing = replace(timing, cuda_graphs=False)
            elif (
                was_used and job.depends_on_the_heap and any(m.maps_blocks for m in found.values())
            ):
                job = replace(job, unused_heap=True)
            elif self._cache_budget and any(map(self._memory.is_short, shortages)):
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
        """Build, time and inspect the case once.

        Return whether the probes had already timed another case, and the measurements.
        """
        started_s, crew = time.monotonic(), self._keeper.crew_for(job, count)
        started_s = max(started_s, time.monotonic() - _MOST_FORKING_S)
        was_used = self._keeper.is_used
        with self._keeper.working(crew, self.threads_and_cores(job.case)[1]):
            contenders = self._contenders(job, numbers, crew)
            try:
                requests = self._requests(job, contenders, timing)
                build(requests, crew, functools.partial(self._learn_imports, job))
                results = (built.result_bytes for one in contenders for built in one.built)
                if was_used and job.depends_on_the_heap and any(map(is_mapped, results)):
                    raise _NeedsAnUnusedHeap
                further = choose_timers(contenders)
                warm_up([*contenders, *further], crew, timing)
                setup_s = time.monotonic() - started_s
                found = time_rounds(job, contenders, further, timing, setup_s, self._claim_cache)
            except VariantFailed as failed:
                return was_used, {failed.contender.number: failed.contender.as_failed()}
            if not job.instead and all(one.status == Status.OK for one in found.values()):
                for one in contenders:
                    known = KnownSetup(one.timer, stateless=not one.built[0].restored)
                    self._state.known[self._side_of(one), one.case.case_id] = known
            self._inspect(job, contenders, crew, found)
            if "script" not in job.instead:
                add_failures_of_tests(found, contenders)
        return was_used, found

    def _inspect(
        self, job: Job, contenders: list[Contender], crew: Crew, found: Measurements
    ) -> None:
        firsts = [own[0] for own in crew.probes]
        footprint_bytes = max(one.footprint_bytes for one in found.values())
        if job.trace_code:
            add_loaded_code(found, firsts)
        if job.unchecked:
            with self._claim_cache(footprint_bytes):
                add_agreements(found, contenders, job)
        elif job.inspect and self._state.timing.inspect and not job.variants:
            if not contenders[0].pause:
                crew.spread()
            # The machine's limits are measured on as much data as the case has.
            with self._claim_cache(footprint_bytes if job.limits else 0):
                add_facts(found, firsts, job.limits, in_turn=contenders[0].pause)
                add_checks(found, firsts, job)

    def _contenders(self, job: Job, numbers: Collection[int], crew: Crew) -> list[Contender]:
        cases, share = job.cases(len(self._state.sides)), self._state.share_probes(job)
        pause = max(self.threads_and_cores(job.case)[0], self._state.threads) > 1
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
        if not (self._state.share_probes(job) and len(contenders) > 1):
            return requests
        is_new = any((self._side_of(c), c.case.case_id) not in self._state.known for c in requests)
        return {
            one: replace(request, has_rivals=True, watches_rivals=is_new)
            for one, request in requests.items()
        }

    def _request(self, job: Job, contender: Contender, timing: Timing) -> Build:
        """Return the request that builds the contender's case.

        As a side effect, this sets the contender's timer if an earlier wave has already chosen one.
        """
        request = replace(
            build_request(contender.case, timing),
            slot=contender.slot,
            clocked=True,
            resize=job.instead.get("resize", ""),
            script=job.instead.get("script", ""),
        )
        if job.case.has_own_threads:
            threads, cores = self.threads_and_cores(job.case)
            request = replace(request, threads=threads, cores=cores)
        known = self._state.known.get((self._side_of(contender), contender.case.case_id))
        if not known or job.instead:
            return request
        contender.timer = "" if known.timer == "graph" and not timing.cuda_graphs else known.timer
        return replace(request, stateless=known.stateless)

    def _side_of(self, contender: Contender) -> Interpreters:
        return self._state.sides[CANDIDATE if contender.is_a_variant else contender.number]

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


def _skipped(measurement: Measurement, code: Reason, why: str) -> Measurement:
    return replace(measurement, status=Status.SKIPPED, skip_reason=code, error=why)


def _claim_nothing(_: int) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()
