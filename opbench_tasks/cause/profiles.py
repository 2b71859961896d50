"""Profiles one case in the candidate and the baseline, with their probes taking turns."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opbench_probe.messages.explaining import CallProfile, DescribeCall, ExportTrace, ProfileCalls
from opbench_probe.messages.timing import WarmUp
from opbench_tasks.base.cases import Case
from opbench_tasks.compare.estimate import Errors, estimate
from opbench_tasks.measure.contenders import Contender, shuffled
from opbench_tasks.measure.probe import Probe
from opbench_tasks.measure.spread import process_times
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import Wave

_MOST_CALLS, _FEWEST_ROUNDS, _BUDGET_S = 15, 3, 3
_ALPHA = 0.01
_BIAS = 0.02  # One part of a call varies more between installations than the whole call does.
Rounds = list[list[CallProfile]]  # By process, then by round.


@dataclass(frozen=True)
class Node:
    """One operator in the call tree, or one kernel. Each pair is (baseline, candidate)."""

    name: str
    counts: tuple[int, int]
    self_us: tuple[float, float]
    significant: bool  # Whether the two times differ by more than the scatter between processes.


@dataclass(frozen=True)
class Profiles:
    tree: list[Node]
    kernels: list[Node]
    allocations: tuple[list[int], list[int]]
    python: tuple[dict[str, int], dict[str, int]]
    configuration: tuple[dict[str, str], dict[str, str]]


def profile(wave: Wave, case: Case, timing: Timing, traces: Sequence[Path] = ()) -> Profiles:
    """Profile the case in both builds.

    If `traces` is given, the candidate's and the baseline's Chrome traces are written to those two
    paths.
    """
    with wave.lane.built(case, replace(timing, cuda_graphs=False)) as sides:
        calls = _calls(sides, timing)
        rounds: dict[Probe, list[CallProfile]] = {p: [] for side in sides for p in side.probes}
        deadline = time.monotonic() + _BUDGET_S
        for number in range(timing.rounds):
            if number >= _FEWEST_ROUNDS and time.monotonic() > deadline:
                break
            for probe in shuffled([*rounds]):
                rounds[probe].append(probe.ask(ProfileCalls(calls)))
                probe.pause()
        for side, trace in zip(sides, traces, strict=False):
            trace.write_text(side.probes[0].ask(ExportTrace(calls)), "utf-8")
        new, old = (side.probes[0].ask(DescribeCall()) for side in sides)
    own, other = ([rounds[probe] for probe in side.probes] for side in sides)
    return Profiles(
        _nodes("tree", other, own),
        _nodes("kernels", other, own),
        (old.allocations, new.allocations),
        (old.python, new.python),
        (old.configuration, new.configuration),
    )


def _calls(sides: Sequence[Contender], timing: Timing) -> int:
    """Warm up each probe, and return how many calls each profile should contain."""
    for side in sides:
        if side.failure:
            raise side.failure
    warm = (probe.ask(WarmUp("synchronize", timing.block_ms)) for s in sides for probe in s.probes)
    return min(_MOST_CALLS, *(size.calls for size in warm))


def _nodes(part: str, baseline: Rounds, candidate: Rounds) -> list[Node]:
    nodes, sides = [], (baseline, candidate)
    names = [
        name for side in sides for rounds in side for one in rounds for name in getattr(one, part)
    ]
    for name in dict.fromkeys(names):
        found = [
            [[getattr(one, part).get(name, (0, 0)) for one in p] for p in side] for side in sides
        ]
        was, now = (statistics.median_low(n for p in side for n, _ in p) for side in found)
        times_us = process_times([[time_us for _, time_us in p] for side in found for p in side])
        old, new = times_us[: len(baseline)], times_us[len(baseline) :]
        shift = estimate([new], [old], Errors(_BIAS))
        self_us = statistics.median(old), statistics.median(new)
        if was or now:
            nodes.append(Node(name, (was, now), self_us, bool(shift and shift.p_value < _ALPHA)))
    return nodes
