"""Profiles one case on both sides of a wave, in turns, as timing does."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opbench_tasks.base.cases import Case
from opbench_tasks.compare.estimate import Errors, estimate
from opbench_tasks.measure.probe import Probe
from opbench_tasks.measure.rounds import preparation, shuffled
from opbench_tasks.measure.spread import process_times
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import Wave

_MOST_CALLS, _FEWEST_ROUNDS, _BUDGET_S = 15, 3, 3
_ALPHA = 0.01
_BIAS = 0.02  # A part of a call varies more between installations than the whole does.
Rounds = list[list[dict[str, Any]]]  # By process, then by round.


@dataclass(frozen=True)
class Node:
    """An operator at its place in the tree, or a kernel. In each pair the baseline comes first."""

    name: str
    counts: tuple[int, int]
    self_us: tuple[float, float]
    significant: bool  # The two times differ by more than the processes do.


@dataclass(frozen=True)
class Profiles:
    tree: list[Node]
    kernels: list[Node]
    allocations: tuple[list[int], list[int]]
    python: tuple[dict[str, int], dict[str, int]]
    configuration: tuple[dict[str, str], dict[str, str]]


def profile(wave: Wave, case: Case, timing: Timing, traces: Sequence[Path] = ()) -> Profiles:
    """Profile the case. `traces` are the files for the candidate's and the baseline's traces."""
    how = preparation(case, replace(timing, cuda_graphs=False))
    with wave.lane.probes_for(case, timing.processes) as (sides, seating):
        rounds: dict[Probe, list[Any]] = {probe: [] for side in sides for probe in side}
        calls = min(_MOST_CALLS, *(p.ask("prepare", **how, **seating)["calls"] for p in rounds))
        deadline = time.monotonic() + _BUDGET_S
        for number in range(timing.rounds):
            if number >= _FEWEST_ROUNDS and time.monotonic() > deadline:
                break
            for probe in shuffled([*rounds]):
                rounds[probe].append(probe.ask("profile", calls=calls))
                probe.pause()
        for side, trace in zip(sides, traces, strict=False):
            trace.write_text(side[0].ask("profile", calls=calls, trace=True)["trace"], "utf-8")
        new, old = (side[0].ask("describe_call") for side in sides)
    own, other = ([rounds[probe] for probe in side] for side in sides)
    pairs = {name: (old[name], new[name]) for name in new}
    return Profiles(_nodes("tree", other, own), _nodes("kernels", other, own), **pairs)


def _nodes(part: str, baseline: Rounds, candidate: Rounds) -> list[Node]:
    nodes, sides = [], (baseline, candidate)
    names = [name for side in sides for rounds in side for one in rounds for name in one[part]]
    for name in dict.fromkeys(names):
        found = [[[one[part].get(name, (0, 0)) for one in p] for p in side] for side in sides]
        was, now = (statistics.median_low(n for p in side for n, _ in p) for side in found)
        times_us = process_times([[time_us for _, time_us in p] for side in found for p in side])
        old, new = times_us[: len(baseline)], times_us[len(baseline) :]
        shift = estimate([new], [old], Errors(_BIAS))
        self_us = statistics.median(old), statistics.median(new)
        if was or now:
            nodes.append(Node(name, (was, now), self_us, bool(shift and shift.p_value < _ALPHA)))
    return nodes
