"""A set of probes that time one case after another."""

import contextlib
import os
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import Status
from opbench_tasks.measure.inspecting import with_facts
from opbench_tasks.measure.memory import MemoryBudget
from opbench_tasks.measure.page_cache import forget_libraries
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.rounds import Measurement, shuffled, time_case
from opbench_tasks.measure.target import Target, private_copy
from opbench_tasks.measure.timing import Timing


class Wave:
    """Starts probes when they are first needed, and replaces those that a case brings down.

    Its sides are the target under test and, if there is one, the baseline.
    """

    def __init__(self, targets: Sequence[Target], timing: Timing, code: Path, pinned: bool) -> None:
        self.id, self.target = secrets.token_hex(4), targets[0]
        self._targets, self._timing, self._code = targets, timing, code
        self._threads = max(target.thread_count(timing) for target in targets)
        self.cores = timing.pinned_cores(self._threads) if pinned else []
        self._all_cores = timing.all_cores()
        self._memory = MemoryBudget.now(timing, len(targets))
        self._probes: list[list[Probe]] = [[] for _ in targets]
        self._libraries: set[str] = set()

    def probes(self, count: int) -> list[Probe]:
        """At least so many probes of the target under test, all ready."""
        return self.sides(count)[0]

    def sides(self, count: int) -> list[list[Probe]]:
        """At least so many probes on each side, as far as memory allows, all ready."""
        count = min(count, self._memory.most_probes)
        limit_bytes = self._memory.limit_bytes(count)
        for probes in self._probes:
            for probe in list(probes):
                probe.limit_bytes = limit_bytes
                if not probe.usable:
                    probe.close()
                    probes.remove(probe)
        lacking = [n for n, probes in enumerate(self._probes) for _ in range(count - len(probes))]
        launched = []
        for side in shuffled(lacking):  # Whoever comes first may get the better memory.
            launched.append(Probe(self._targets[side], self._timing, self._code, limit_bytes))
            self._probes[side].append(launched[-1])
        for probe in launched:
            self._libraries.add(probe.start(self.cores))
        return [list(probes) for probes in self._probes]

    def seating(self, case: Case) -> tuple[int, list[int]]:
        """The threads of the target under test, and the cores."""
        if case.all_threads:
            return len(self._all_cores), self._all_cores if self.cores else []
        return self._targets[0].thread_count(self._timing), self.cores

    def measure(
        self, case: Case, effort: int = 1, inspect: bool = True, **variant: str
    ) -> list[Measurement]:
        """Measure the case on each side. `effort` multiplies the rounds and the time for them.

        If one side needs fewer probes or cannot use a CUDA graph, so it is for both. A `variant`
        is a `resize` or a `script` for the probes' `prepare`.
        """
        timing, count = self._timing, self._memory.most_probes
        while True:
            measurements = self._attempt(case, timing, count, effort, inspect, variant)
            if any(measurement.status == Status.UNCAPTURABLE for measurement in measurements):
                timing = replace(timing, cuda_graphs=False)
            elif count > 1 and any(self._memory.fewer_may_fit(m.error or "") for m in measurements):
                self.close()
                count //= 2
            elif all(self._memory.is_too_small(m.error or "") for m in measurements):
                why = "too large for this machine's memory"
                return [Measurement(Status.SKIPPED, f"{why}: {m.error}") for m in measurements]
            else:
                return measurements

    @contextlib.contextmanager
    def probes_for(
        self, case: Case, count: int
    ) -> Iterator[tuple[list[list[Probe]], dict[str, Any]]]:
        """Give each side's probes, and the case's seat for their `prepare`; release them after."""
        sides, (threads, cores) = self.sides(count), self.seating(case)
        with _running_on(cores):
            yield sides, {"threads": threads, "cores": cores} if case.all_threads else {}
        for probe in (probe for probes in sides for probe in probes):
            try:
                if probe.usable:
                    probe.ask("release")
                    continue
            except ProbeFailure:
                pass
            probe.close()

    def close(self) -> None:
        for probes in self._probes:
            for probe in probes:
                probe.close()
        forget_libraries(self._libraries)

    def _attempt(
        self,
        case: Case,
        timing: Timing,
        count: int,
        effort: int,
        inspect: bool,
        variant: dict[str, str],
    ) -> list[Measurement]:
        with self.probes_for(case, count) as (sides, seating):
            pause = max(self.seating(case)[0], self._threads) > 1
            measurements = time_case(case, sides, timing, effort, pause, **seating, **variant)
            if inspect and timing.inspect:
                measurements = with_facts(measurements, [probes[0] for probes in sides])
        return measurements


@contextlib.contextmanager
def _running_on(cores: list[int]) -> Iterator[None]:
    """This thread only waits while a probe works. On the same cores, no block must wake one."""
    with contextlib.ExitStack() as stack:
        if cores:
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cores)
        yield


@contextlib.contextmanager
def open_wave(targets: Sequence[Target], timing: Timing, pinned: bool = True) -> Iterator[Wave]:
    with private_copy() as code, contextlib.closing(Wave(targets, timing, code, pinned)) as wave:
        yield wave
