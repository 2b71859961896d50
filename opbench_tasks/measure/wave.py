"""A set of probes that time one case after another, in interleaved blocks."""

import contextlib
import random
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from opbench_tasks.cases import Case
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.target import Target, private_copy
from opbench_tasks.measure.timing import Timing

_FEWEST_ROUNDS = 3  # A median of three survives one disturbed block.


@dataclass(frozen=True)
class Measurement:
    """What became of one case. The fields are columns of the results."""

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


class Wave:
    """Starts probes when they are first needed, and replaces those that a case brings down."""

    def __init__(self, target: Target, timing: Timing, code: Path, pinned: bool) -> None:
        self._target, self._timing, self._code = target, timing, code
        self.cores = timing.pinned_cores() if pinned else []
        self._limit_bytes = timing.memory_limit_bytes()
        self._probes: list[Probe] = []

    def probes(self, count: int) -> list[Probe]:
        """At least so many probes, all ready."""
        for probe in [probe for probe in self._probes if not probe.usable]:
            probe.close()
            self._probes.remove(probe)
        ready = len(self._probes)
        for _ in range(count - ready):
            self._probes.append(Probe(self._target, self._timing, self._code, self._limit_bytes))
        for probe in self._probes[ready:]:
            probe.start(self.cores)
        return list(self._probes)

    def measure(self, case: Case) -> Measurement:
        probes = self.probes(self._timing.processes)
        try:
            measurement = self._time(case, probes)
        except ProbeFailure as failure:
            measurement = Measurement(failure.status, str(failure))
        for probe in probes:
            try:
                if probe.usable:
                    probe.ask("release")
                    continue
            except ProbeFailure:
                pass
            probe.close()
        return measurement

    def close(self) -> None:
        for probe in self._probes:
            probe.close()

    def _time(self, case: Case, probes: list[Probe]) -> Measurement:
        where = {"file": case.file, "config_id": case.config_id, "grad_input": case.grad_input}
        warm = [probe.ask("prepare", **where, block_ms=self._timing.block_ms) for probe in probes]
        # All take the same size, so that their blocks differ in nothing but the process.
        typical = sorted(warm, key=lambda reply: reply["calls"])[len(warm) // 2]
        calls = typical["calls"]

        samples_us: list[list[float]] = [[] for _ in probes]
        launches_us, controls_us = [], []
        deadline = time.monotonic() + self._timing.case_budget_s
        for done in range(self._timing.rounds):
            if done >= _FEWEST_ROUNDS and time.monotonic() > deadline:
                break
            for index in random.sample(range(len(probes)), len(probes)):
                time_ns, launch_ns, control_ns = probes[index].ask(
                    "block", lead_calls=typical["lead_calls"], calls=calls
                )
                samples_us[index].append(time_ns / calls / 1e3)
                controls_us.append(control_ns / 1e3)
                if launch_ns is not None:
                    launches_us.append(launch_ns / calls / 1e3)
        return Measurement(
            "ok",
            samples_us=samples_us,
            launch_us=statistics.median(launches_us) if launches_us else None,
            control_us=statistics.median(controls_us),
            calls_per_block=calls,
            **{key: typical[key] for key in ("warmup_calls", "timer", "inputs", "restored")},
        )


@contextlib.contextmanager
def open_wave(target: Target, timing: Timing, pinned: bool = True) -> Iterator[Wave]:
    with private_copy() as code, contextlib.closing(Wave(target, timing, code, pinned)) as wave:
        yield wave
