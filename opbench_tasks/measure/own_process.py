"""Times variants in the caller's process, through the same interface as a wave of probes."""

import itertools
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from opbench_probe.messages.wire import Refusal, Reply, Request
from opbench_tasks.base.cases import Case
from opbench_tasks.measure.building import build_request, choose_timers, warm_up
from opbench_tasks.measure.contenders import Contender, VariantFailed
from opbench_tasks.measure.crew import Crew
from opbench_tasks.measure.dealing import Timed
from opbench_tasks.measure.inspecting import Measurements, add_agreements
from opbench_tasks.measure.job import Job
from opbench_tasks.measure.probe import Probe, failure_of
from opbench_tasks.measure.rounds import time_rounds
from opbench_tasks.measure.timing import Timing

Answer = Callable[[Request[Any]], Any]

# A wave starts no process here, so waves are short, and a clear result needs only one. Kernels are
# timed with CUDA events, because a failed graph capture would damage the caller's allocator.
TIMING = Timing(rounds=3, block_ms=0.5, cuda_graphs=False, l2_cache="flushed")
_PRELIMINARY_REPLICATES = 2
_SLOW_CALL_NS = 20e6


class _Replicate(Probe):
    """A stand-in for a probe process, which answers requests in the caller's process.

    The blocks timed through one instance count as one replicate, as those of a real probe do.
    """

    def __init__(self, answer: Answer) -> None:
        self._answer = answer

    def ask(self, request: Request[Reply]) -> Reply:
        if isinstance(reply := self._answer(request), Refusal):
            raise failure_of(reply)
        return reply  # type: ignore[no-any-return]

    @property
    def usable(self) -> bool:
        return True

    def close(self) -> None:
        """Do nothing, since there is no process to end."""


class OwnProcess:
    """A stand-in for `Wave` that times variants in the caller's process.

    Each variant is built and warmed up only once, and is reused in later waves.
    """

    def __init__(self, answer: Answer) -> None:
        self._replicates: list[Probe] = [_Replicate(answer) for _ in range(TIMING.processes)]
        self._built: dict[str, Contender] = {}  # By case id.
        self._sized: dict[tuple[str, str], Contender] = {}  # By case id and timer.
        self._slots, self._waves = itertools.count(), 0

    @property
    def id(self) -> str:
        return str(self._waves)

    def renew(self, interpreters: bool, on_devices: bool = False) -> None:
        self._waves += 1

    def measure_each(
        self, jobs: Sequence[Job], is_wanted: Callable[[Job], bool]
    ) -> Generator[Timed, None, None]:
        for job in filter(is_wanted, jobs):
            started_s, found = time.monotonic(), Measurements()
            while left := [n for n in range(len(job.variants)) if n not in found]:
                try:
                    found |= self._measure(replace(job, is_in_one_process=True), left)
                except VariantFailed as failed:
                    found[failed.contender.number] = failed.contender.as_failed()
                    if not failed.contender.number:  # Nothing can be ranked without the reference.
                        found = dict.fromkeys(left, found[0]) | found
            yield Timed(job, [found[n] for n in sorted(found)], time.monotonic() - started_s)

    def _measure(self, job: Job, numbers: Sequence[int]) -> Measurements:
        contenders = [self._contender(job.variants[number], number) for number in numbers]
        further = choose_timers(contenders)
        every = [*contenders, *further]
        cold = [one for one in every if (one.case.case_id, one.timer) not in self._sized]
        warm_up(cold, Crew([], [], [[]]), TIMING)
        self._sized |= {(one.case.case_id, one.timer): one for one in cold}
        for one in every:
            sized = self._sized[one.case.case_id, one.timer]
            one.size, one.sizes = sized.size, sized.sizes
        is_brief = job.is_preliminary or any(one.size.call_ns > _SLOW_CALL_NS for one in every)
        for one in every:
            one.probes = self._replicates[: _PRELIMINARY_REPLICATES if is_brief else None]
        found = time_rounds(job, contenders, further, TIMING, 0, lambda _: nullcontext())
        add_agreements(found, contenders, job)
        for one in contenders:
            self._built[one.case.case_id].timer = one.timer
        return {number: replace(one, is_of_one_process=True) for number, one in found.items()}

    def _contender(self, case: Case, number: int) -> Contender:
        if case.case_id not in self._built:
            own = Contender(
                number, case, self._replicates[:1], next(self._slots), is_a_variant=True
            )
            request = replace(build_request(case, TIMING), slot=own.slot)
            own.built = [*filter(None, [own.ask(own.probes[0], request)])]
            self._built[case.case_id] = own
        return replace(self._built[case.case_id], number=number, sizes=[], means_us=[])
