"""Times one case on probes that are ready: rounds of one block each, in random order."""

import math
import random
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from opbench_probe.protocol import DEVICE_TIMERS
from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import Reason, Status
from opbench_tasks.measure import stretches
from opbench_tasks.measure.gpu_watch import GpuWatch
from opbench_tasks.measure.job import Job
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.spread import block_scatter, process_times
from opbench_tasks.measure.timing import Timing

_FEWEST_ROUNDS = 3  # A median of three survives one disturbed block.
_FIRST_ROUNDS = 6  # They show how many more are worth their time.
_LEAST_SCATTER = 0.01  # Of processes.
_MOST_DISTURBED = 0.25  # The share of a side's blocks that its medians can bear.
_DRIFTS = (
    "its time drifts from call to call, {}: it keeps state that cannot be put back, such as a "
    "counter. Reset that in forward"
)


@dataclass(eq=False)
class _Side:
    """What one target's probes have answered so far about one case."""

    probes: list[Probe]
    pause: bool  # Between its turns, so that no probe's threads spin into another's block.
    failure: ProbeFailure | None = None
    warm: list[dict[str, Any]] = field(default_factory=list)
    means_us: list[float] = field(default_factory=list)
    # Of its blocks.
    calls: int = 0
    lead_calls: int = 0
    call_ns: float = 0

    def size_like(self, typical: list[dict[str, Any]]) -> None:
        self.calls = min((reply["calls"] for reply in typical), default=0)
        self.lead_calls = max((reply["lead_calls"] for reply in typical), default=0)
        self.call_ns = max((reply["call_ns"] for reply in typical), default=0)

    @property
    def piece_calls(self) -> int:
        return max(1, self.calls // stretches.PIECES_IN_A_BLOCK)

    @property
    def pieces(self) -> int:
        """The length of its stretches."""
        return stretches.pieces_for(self.piece_calls * self.call_ns) if self.call_ns else 0

    def ask(self, probe: Probe, do: str, **arguments: object) -> Any:
        """Ask a probe, or return None once any of this side has failed. The other side goes on."""
        try:
            reply = None if self.failure else probe.ask(do, **arguments)
        except ProbeFailure as failure:
            self.failure = failure
            if failure.status == Status.UNCAPTURABLE:  # It may have left CUDA's allocator half-way.
                probe.close()
            return None
        if self.pause:
            probe.pause()
        return reply

    def control_ns(self, probe: Probe) -> float:
        return float(self.ask(probe, "control") or 1)

    def stretch(self, probe: Probe) -> stretches.Ask:
        def ask(skipped: int, pieces: int) -> list[float]:
            lead_calls = self.lead_calls + skipped * self.piece_calls
            size = {"lead_calls": lead_calls, "calls": self.piece_calls, "pieces": pieces}
            return list(self.ask(probe, "stretch", **size) or [1.0] * pieces)

        return ask

    def typical(self) -> dict[str, Any]:
        return sorted(self.warm, key=lambda reply: reply["calls"])[len(self.warm) // 2]

    def measurement(self, rounds: list[dict[Probe, Any]]) -> Measurement:
        calls = self.calls
        blocks = [[one[probe] for one in rounds] for probe in self.probes]
        _, launches_ns, controls_ns, waits_ns = zip(
            *(b for own in blocks for b in own), strict=True
        )
        copied: tuple[str, ...] = (
            "warmup_calls",
            "timer",
            "inputs",
            "restored",
            "tf32",
            "volume",
            "torch_inode",
        )
        copied += ("footprint_bytes", "input_elements", "largest_block_bytes")
        firsts_ns = [reply["first_call_ns"] for reply in self.warm if reply["first_call_ns"]]
        return Measurement(
            Status.OK,
            samples_us=[[block[0] / calls / 1e3 for block in own] for own in blocks],
            launch_us=statistics.median(launches_ns) / calls / 1e3 if launches_ns[0] else None,
            launches_us=[[block[1] / calls / 1e3 for block in own] for own in blocks]
            if launches_ns[0]
            else None,
            control_us=statistics.median(filter(None, controls_ns)) / 1e3,
            # The first probe compiles, and the others find its work in the cache.
            compile_s=max(reply["compile_s"] or 0 for reply in self.warm) or None,
            calls_per_block=calls,
            first_call_us=min(firsts_ns) / 1e3 if firsts_ns else None,
            means_us=self.means_us or None,
            shared_cores=sum(map(bool, waits_ns)) > _MOST_DISTURBED * len(waits_ns),
            **{key: self.typical()[key] for key in copied},
        )


def preparation(case: Case, timing: Timing) -> dict[str, object]:
    """The arguments of a probe's `prepare`."""
    return case.address | {
        "mode": case.mode,
        "graphs": timing.cuda_graphs,
        "flush": timing.l2_cache == "flushed",
        "block_ms": timing.block_ms,
    }


def time_case(
    job: Job,
    probes: list[list[Probe]],
    timing: Timing,
    pause: bool,
    forking_s: float,
    room_for: Callable[[int], AbstractContextManager[None]],
    tell_imports: Callable[[int, list[str]], None],
    **seating: object,
) -> list[Measurement]:
    """Measure the case on each side.

    `forking_s` is what its probes have just cost. `room_for` is told its bytes, and
    `tell_imports` what each side has imported for it.
    """
    started_s = time.monotonic()
    sides, effort = [_Side(own, pause) for own in probes], job.effort
    turns = [(side, probe) for side in sides for probe in side.probes]
    common = seating | job.instead | {"clocked": True}
    # A side's first probe finds out whether its calls change anything, and the others are told.
    for side, probe in sorted(shuffled(turns), key=lambda turn: turn[1] is not turn[0].probes[0]):
        stateless = bool(side.warm and not side.failure and not side.warm[0]["restored"])
        how = preparation(job.case_of(sides.index(side)), timing) | common
        timer = side.warm[0]["timer"] if side.warm and not side.failure else job.timer
        side.warm.append(side.ask(probe, "prepare", **how, stateless=stateless, timer=timer))
        if len(side.warm) == 1 and not side.failure:
            tell_imports(sides.index(side), side.warm[0]["imports"])
    _agree_on_a_timer([side for side in sides if not side.failure], timing)
    # Builds take the same size, so that their blocks differ in nothing but the process. Variants
    # may be a thousand times apart, and each takes its own.
    typical = [side.typical() for side in sides if not side.failure]
    for side in sides:
        side.size_like([side.typical()] if job.of_variants and not side.failure else typical)
    setup_s = time.monotonic() - started_s + forking_s
    watch = GpuWatch(any(reply["tf32"] for reply in typical), len(turns))  # Only CUDA tells that.
    room = partial(room_for, max((reply["footprint_bytes"] for reply in typical), default=0))
    with room():
        rounds = _take_turns(sides, timing, effort, setup_s, watch)
    if rounds and all(side.pieces for side in sides):
        _look_further(job, sides, room)

    measurements = []
    for side in sides:
        if side.failure:
            status, shortage = side.failure.status, side.failure.shortage
            measurements.append(Measurement(status, str(side.failure), shortage=shortage))
        elif len(rounds) < min(timing.rounds, _FEWEST_ROUNDS):
            why, code = watch.disturbances[-1], Reason.GPU_DISTURBED
            measurements.append(watch.annotate(Measurement(Status.SKIPPED, why, skip_reason=code)))
        else:
            measurements.append(watch.annotate(side.measurement(rounds)))
    return measurements


def _agree_on_a_timer(sides: list[_Side], timing: Timing) -> None:
    """If the sides need different ones, both take the one that serves either."""
    if len(timers := {side.warm[0]["timer"] for side in sides}) > 1:
        is_ordered = timers <= {*DEVICE_TIMERS}
        timer = max(timers, key=DEVICE_TIMERS.index) if is_ordered else DEVICE_TIMERS[-1]
        for side in sides:
            for probe, told in zip(side.probes, side.warm, strict=True):
                if told["timer"] != timer:
                    told.update(
                        side.ask(probe, "use_timer", timer=timer, block_ms=timing.block_ms) or {}
                    )


def _take_turns(
    sides: list[_Side],
    timing: Timing,
    effort: int,
    setup_s: float,
    watch: GpuWatch,
) -> list[dict[Probe, Any]]:
    turns = [(side, probe) for side in sides for probe in side.probes]
    rounds: list[dict[Probe, Any]] = []
    wanted, started_s = timing.rounds * effort, time.monotonic()
    deadline = started_s + timing.case_budget_s * len(sides) * effort
    while len(rounds) < wanted and len(watch.disturbances) <= wanted:
        if len(rounds) >= _FEWEST_ROUNDS and time.monotonic() > deadline:
            break
        control = len(sides) == 1 or not rounds  # A baseline is the better control.
        blocks = {}
        for side, probe in shuffled(turns):
            size = {"lead_calls": side.lead_calls, "calls": side.calls}
            blocks[probe] = side.ask(probe, "block", **size, control=control)
        if watch.accepts_round():
            rounds.append(blocks)
            if len(rounds) == _FIRST_ROUNDS and not all(side.failure for side in sides):
                samples = [[one[p][0] for one in rounds] for s, p in turns if not s.failure]
                round_s = (time.monotonic() - started_s) / len(rounds)
                wanted = min(wanted, effort * _worthwhile_rounds(samples, setup_s / round_s))
    return rounds


def _worthwhile_rounds(samples: list[list[float]], setup_in_rounds: float) -> int:
    """Share the time between rounds and further waves as the scatter is shared: Neyman's rule."""
    of_blocks = 1.3 * block_scatter(samples) ** 2  # What is trimmed off costs that much precision.
    seen = statistics.pvariance(map(math.log, process_times(samples)))
    of_processes = max(min(seen - of_blocks / len(samples[0]), of_blocks), _LEAST_SCATTER**2)
    return max(_FIRST_ROUNDS, round(math.sqrt(setup_in_rounds * of_blocks / of_processes)))


def _look_further(
    job: Job, sides: list[_Side], room: Callable[[], AbstractContextManager[None]]
) -> None:
    """Fail each side that drifts, and take every probe's mean if any side pauses now and then."""
    is_uneven, due = job.uneven, [side for n, side in enumerate(sides) if n in job.screened]
    for side in due:
        # Each of two probes must show a drift.
        found = (
            stretches.screen(
                side.stretch(p), side.pieces, side.piece_calls, partial(side.control_ns, p)
            )
            for p in side.probes[:2]
        )
        first = next(found)
        is_uneven |= first.is_uneven
        if first.drift and all(other.drift for other in found):
            side.failure = side.failure or ProbeFailure(Status.ERROR, _DRIFTS.format(first.drift))
            due += [other for other in sides if other not in due]
    if is_uneven:
        turns = [(side, probe) for side in sides for probe in side.probes]
        with room():
            means_ns = {p: stretches.mean_ns(s.stretch(p), s.pieces) for s, p in shuffled(turns)}
        for side in sides:
            side.means_us = [means_ns[probe] / side.piece_calls / 1e3 for probe in side.probes]


def shuffled(items: list[Any]) -> list[Any]:
    return random.sample(items, len(items))
