"""A set of probes that time one case after another, in interleaved blocks."""

import contextlib
import os
import random
import secrets
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opbench_tasks.cases import Case
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.target import Target, private_copy
from opbench_tasks.measure.timing import Timing

_FEWEST_ROUNDS = 3  # A median of three survives one disturbed block.


@dataclass(frozen=True)
class Measurement:
    """What became of one case in one target. The fields are columns of the results."""

    status: str
    error: str | None = None
    samples_us: list[list[float]] | None = None  # By process, then by round.
    launch_us: float | None = None
    control_us: float | None = None
    calls_per_block: int | None = None
    warmup_calls: int | None = None
    timer: str | None = None
    inputs: str | None = None
    restored: bool | None = None
    volume: int | None = None  # No column: the file system that torch is installed on.


@dataclass
class _Side:
    """What one target's probes have answered so far about one case."""

    probes: list[Probe]
    failure: ProbeFailure | None = None
    warm: list[dict[str, Any]] = field(default_factory=list)
    blocks: dict[Probe, list[list[float]]] = field(default_factory=dict)

    def ask(self, probe: Probe, do: str, **arguments: object) -> Any:
        """None once any probe of this side has failed. The other side goes on."""
        try:
            return None if self.failure else probe.ask(do, **arguments)
        except ProbeFailure as failure:
            self.failure = failure
            return None

    def typical(self) -> dict[str, Any]:
        return sorted(self.warm, key=lambda reply: reply["calls"])[len(self.warm) // 2]

    def measurement(self, calls: int) -> Measurement:
        if self.failure:
            return Measurement(self.failure.status, str(self.failure))
        blocks = [self.blocks[probe] for probe in self.probes]
        _, launches_ns, controls_ns = zip(*(b for own in blocks for b in own), strict=True)
        typical = self.typical()
        return Measurement(
            "ok",
            samples_us=[[block[0] / calls / 1e3 for block in own] for own in blocks],
            launch_us=statistics.median(launches_ns) / calls / 1e3 if launches_ns[0] else None,
            control_us=statistics.median(filter(None, controls_ns)) / 1e3,
            calls_per_block=calls,
            **{key: typical[key] for key in ("warmup_calls", "timer", "inputs", "restored")},
            volume=typical["volume"],
        )


class Wave:
    """Starts probes when they are first needed, and replaces those that a case brings down.

    Its sides are the target under test and, if there is one, the baseline.
    """

    def __init__(self, targets: Sequence[Target], timing: Timing, code: Path, pinned: bool) -> None:
        self.id = secrets.token_hex(4)
        self._targets, self._timing, self._code = targets, timing, code
        self._threads = max(target.thread_count(timing) for target in targets)
        self.cores = timing.pinned_cores(self._threads) if pinned else []
        self._limit_bytes = timing.memory_limit_bytes(len(targets))
        self._probes: list[list[Probe]] = [[] for _ in targets]

    def probes(self, count: int) -> list[Probe]:
        """At least so many probes of the target under test, all ready."""
        return self.sides(count)[0]

    def sides(self, count: int) -> list[list[Probe]]:
        """At least so many probes on each side, all ready."""
        for probes in self._probes:
            for probe in [probe for probe in probes if not probe.usable]:
                probe.close()
                probes.remove(probe)
        lacking = [n for n, probes in enumerate(self._probes) for _ in range(count - len(probes))]
        launched = []
        for side in _shuffled(lacking):  # Whoever comes first may get the better memory.
            launched.append(Probe(self._targets[side], self._timing, self._code, self._limit_bytes))
            self._probes[side].append(launched[-1])
        for probe in launched:
            probe.start(self.cores)
        return [list(probes) for probes in self._probes]

    def measure(self, case: Case, effort: int = 1) -> list[Measurement]:
        """One for each side. `effort` multiplies the rounds and the time allowed for them."""
        sides = [_Side(probes) for probes in self.sides(self._timing.processes)]
        with _running_on(self.cores):
            measurements = self._time(case, sides, effort)
        for probe in (probe for side in sides for probe in side.probes):
            try:
                if probe.usable:
                    probe.ask("release")
                    continue
            except ProbeFailure:
                pass
            probe.close()
        return measurements

    def close(self) -> None:
        for probes in self._probes:
            for probe in probes:
                probe.close()

    def _time(self, case: Case, sides: list[_Side], effort: int) -> list[Measurement]:
        turns = [(side, probe) for side in sides for probe in side.probes]
        where = {"file": case.file, "config_id": case.config_id, "grad_input": case.grad_input}
        for side, probe in _shuffled(turns):
            side.warm.append(side.ask(probe, "prepare", **where, block_ms=self._timing.block_ms))
        # All take the same size, so that their blocks differ in nothing but the process.
        typical = [side.typical() for side in sides if not side.failure]
        calls = min((reply["calls"] for reply in typical), default=0)
        lead_calls = max((reply["lead_calls"] for reply in typical), default=0)

        deadline = time.monotonic() + self._timing.case_budget_s * len(sides) * effort
        for done in range(self._timing.rounds * effort):
            if done >= _FEWEST_ROUNDS and time.monotonic() > deadline:
                break
            control = len(sides) == 1 or done == 0  # A baseline is the better control.
            for side, probe in _shuffled(turns):
                block = side.ask(
                    probe, "block", lead_calls=lead_calls, calls=calls, control=control
                )
                side.blocks.setdefault(probe, []).append(block)
                if self._threads > 1:  # Or its OpenMP threads spin on into the next one's block.
                    probe.pause()
        return [side.measurement(calls) for side in sides]


@contextlib.contextmanager
def _running_on(cores: list[int]) -> Iterator[None]:
    """This thread only waits while a probe works. On the same cores, no block must wake one."""
    with contextlib.ExitStack() as stack:
        if cores:
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cores)
        yield


def _shuffled(items: list[Any]) -> list[Any]:
    return random.sample(items, len(items))


@contextlib.contextmanager
def open_wave(targets: Sequence[Target], timing: Timing, pinned: bool = True) -> Iterator[Wave]:
    with private_copy() as code, contextlib.closing(Wave(targets, timing, code, pinned)) as wave:
        yield wave
