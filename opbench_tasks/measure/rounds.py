"""Times one case on probes that are ready: rounds of one block each, in random order."""

import random
import statistics
import time
from dataclasses import dataclass, field, replace
from typing import Any

from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import Status
from opbench_tasks.measure.cards import visible_cards
from opbench_tasks.measure.outputs import OutputCheck
from opbench_tasks.measure.probe import Probe, ProbeFailure
from opbench_tasks.measure.timing import Timing

_FEWEST_ROUNDS = 3  # A median of three survives one disturbed block.
_COOL_DOWN_S = 0.1


@dataclass(frozen=True)
class Measurement:
    """What became of one case in one target. The fields are columns of the results."""

    status: Status
    error: str | None = None
    samples_us: list[list[float]] | None = None  # By process, then by round.
    launch_us: float | None = None
    control_us: float | None = None
    compile_s: float | None = None
    calls_per_block: int | None = None
    warmup_calls: int | None = None
    timer: str | None = None
    inputs: str | None = None
    restored: bool | None = None
    tf32: str | None = None
    gpu_mhz: float | None = None
    dropped_rounds: int | None = None
    peak_bytes: int | None = None
    bytes_moved: int | None = None
    flops: int | None = None
    limit_gb_per_s: float | None = None
    limit_gflop_per_s: float | None = None
    outputs: str | None = None
    output_nans: int | None = None
    output_checksum: float | None = None
    # These are no columns.
    volume: int | None = None  # The file system that torch is installed on.
    overhead_us: float | None = None
    output_check: OutputCheck | None = None  # The candidate's, against the baseline's.
    output_change: str | None = None


@dataclass
class _Side:
    """What one target's probes have answered so far about one case."""

    probes: list[Probe]
    failure: ProbeFailure | None = None
    warm: list[dict[str, Any]] = field(default_factory=list)

    def ask(self, probe: Probe, do: str, **arguments: object) -> Any:
        """Ask a probe, or return None once any of this side has failed. The other side goes on."""
        try:
            return None if self.failure else probe.ask(do, **arguments)
        except ProbeFailure as failure:
            self.failure = failure
            if failure.status == Status.UNCAPTURABLE:  # It may have left CUDA's allocator half-way.
                probe.close()
            return None

    def typical(self) -> dict[str, Any]:
        return sorted(self.warm, key=lambda reply: reply["calls"])[len(self.warm) // 2]

    def measurement(self, rounds: list[dict[Probe, Any]], calls: int) -> Measurement:
        blocks = [[one[probe] for one in rounds] for probe in self.probes]
        _, launches_ns, controls_ns = zip(*(b for own in blocks for b in own), strict=True)
        copied = ("warmup_calls", "timer", "inputs", "restored", "tf32", "volume")
        return Measurement(
            Status.OK,
            samples_us=[[block[0] / calls / 1e3 for block in own] for own in blocks],
            launch_us=statistics.median(launches_ns) / calls / 1e3 if launches_ns[0] else None,
            control_us=statistics.median(filter(None, controls_ns)) / 1e3,
            # The first probe compiles, and the others find its work in the cache.
            compile_s=max(reply["compile_s"] or 0 for reply in self.warm) or None,
            calls_per_block=calls,
            **{key: self.typical()[key] for key in copied},
        )


class _GpuWatch:
    """Looks at the GPU after each round, if the case runs on one."""

    def __init__(self, on_cuda: bool, probes: int) -> None:
        self._card, self._probes = next(iter(visible_cards() if on_cuda else ()), None), probes
        self._clocks_mhz: list[int] = []
        self.disturbances: list[str] = []

    def accepts_round(self) -> bool:
        if self._card is None:
            return True
        state = self._card.state()
        if why := state.disturbance(self._probes):
            self.disturbances.append(why)
            time.sleep(_COOL_DOWN_S)
        else:
            self._clocks_mhz.append(state.mhz)
        return not why

    def annotate(self, measurement: Measurement) -> Measurement:
        if self._card is None:
            return measurement
        mhz = statistics.median(self._clocks_mhz or [0]) or None
        return replace(measurement, gpu_mhz=mhz, dropped_rounds=len(self.disturbances))


def preparation(case: Case, timing: Timing) -> dict[str, object]:
    """The arguments of a probe's `prepare`."""
    return case.address | {
        "mode": case.mode,
        "graphs": timing.cuda_graphs,
        "flush": timing.l2_cache == "flushed",
        "block_ms": timing.block_ms,
    }


def time_case(
    case: Case,
    probes: list[list[Probe]],
    timing: Timing,
    effort: int,
    pause: bool,
    **variant: object,
) -> list[Measurement]:
    """Measure the case on each side. With `pause`, no probe's threads spin into another's block."""
    sides = [_Side(own) for own in probes]
    turns = [(side, probe) for side in sides for probe in side.probes]
    for side, probe in shuffled(turns):
        side.warm.append(side.ask(probe, "prepare", **preparation(case, timing), **variant))
    # All take the same size, so that their blocks differ in nothing but the process.
    typical = [side.typical() for side in sides if not side.failure]
    calls = min((reply["calls"] for reply in typical), default=0)
    lead_calls = max((reply["lead_calls"] for reply in typical), default=0)

    watch = _GpuWatch(any(reply["timer"] in ("events", "graph") for reply in typical), len(turns))
    rounds: list[dict[Probe, Any]] = []
    wanted = timing.rounds * effort
    deadline = time.monotonic() + timing.case_budget_s * len(sides) * effort
    while len(rounds) < wanted and len(watch.disturbances) <= wanted:
        if len(rounds) >= _FEWEST_ROUNDS and time.monotonic() > deadline:
            break
        control = len(sides) == 1 or not rounds  # A baseline is the better control.
        blocks = {}
        for side, probe in shuffled(turns):
            size = {"lead_calls": lead_calls, "calls": calls}
            blocks[probe] = side.ask(probe, "block", **size, control=control)
            if pause:
                probe.pause()
        if watch.accepts_round():
            rounds.append(blocks)

    measurements = []
    for side in sides:
        if side.failure:
            measurements.append(Measurement(side.failure.status, str(side.failure)))
        elif len(rounds) < min(wanted, _FEWEST_ROUNDS):
            measurements.append(watch.annotate(Measurement(Status.SKIPPED, watch.disturbances[-1])))
        else:
            measurements.append(watch.annotate(side.measurement(rounds, calls)))
    return measurements


def shuffled(items: list[Any]) -> list[Any]:
    return random.sample(items, len(items))
