"""What takes turns in a case's rounds: the sides of a comparison, or the variants of a ranking."""

import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from opbench_probe.messages.timing import BlockSize, BlockTimes, Built, TimeBlock
from opbench_probe.messages.wire import Reply, Request
from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import Status
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.probe import Probe, ProbeFailure, ask_each

Item = TypeVar("Item")
Round = dict[tuple["Contender", Probe], BlockTimes | None]

_MOST_DISTURBED = 0.25  # The share of a side's blocks that its medians can bear.


class VariantFailed(Exception):
    """It may have harmed the others in its probes, so they are timed again without it."""

    def __init__(self, contender: "Contender") -> None:
        self.contender = contender


@dataclass(eq=False)
class Contender:
    """One case under one timer in some probes, and what they have answered about it so far."""

    number: int  # Among the job's cases.
    case: Case
    probes: list[Probe]
    slot: int = 0
    pause: bool = False  # Between its turns, so that no probe's threads spin into another's block.
    is_a_variant: bool = False
    timer: str = ""
    failure: ProbeFailure | None = None
    built: list[Built] = field(default_factory=list)
    sizes: list[BlockSize] = field(default_factory=list)  # As its probes have found them.
    size: BlockSize = field(default=BlockSize(0, 0, 0, 0))  # As it is timed.
    means_us: list[float] = field(default_factory=list)

    def ask(self, probe: Probe, request: Request[Reply]) -> Reply | None:
        """Return None once any of its probes has failed. The other side goes on."""
        return ask_together([(self, probe, request)])[0]

    def fail(self, failure: ProbeFailure) -> None:
        self.failure = self.failure or failure
        if self.is_a_variant:
            raise VariantFailed(self)

    def block(self, control: bool = False) -> TimeBlock:
        return TimeBlock(self.timer, self.size.lead_calls, self.size.calls, control, self.slot)

    def typical_size(self) -> BlockSize:
        return sorted(self.sizes, key=lambda size: size.calls)[len(self.sizes) // 2]

    def samples_us(self, rounds: list[Round]) -> list[list[float]]:
        return [[b.time_ns / self.size.calls / 1e3 for b in own] for own in self._blocks(rounds)]

    def as_failed(self) -> Measurement:
        assert self.failure
        return Measurement(self.failure.status, str(self.failure), shortage=self.failure.shortage)

    def measurement(self, rounds: list[Round]) -> Measurement:
        blocks, calls, first = self._blocks(rounds), self.size.calls, self.built[0]
        every = [block for own in blocks for block in own]
        launches_us = [[(block.launch_ns or 0) / calls / 1e3 for block in own] for own in blocks]
        has_launches = bool(every[0].launch_ns)
        firsts_ns = [built.first_call_ns for built in self.built if built.first_call_ns]
        return Measurement(
            Status.OK,
            samples_us=self.samples_us(rounds),
            launch_us=statistics.median(us for own in launches_us for us in own) or None,
            launches_us=launches_us if has_launches else None,
            control_us=statistics.median(b.control_ns for b in every if b.control_ns) / 1e3,
            # The first probe compiles, and the others find its work in the cache.
            compile_s=max(built.compile_s or 0 for built in self.built) or None,
            calls_per_block=calls,
            warmup_calls=self.typical_size().warmup_calls,
            timer=self.timer,
            first_call_us=min(firsts_ns) / 1e3 if firsts_ns else None,
            means_us=self.means_us or None,
            shared_cores=sum(bool(b.waited_ns) for b in every) > _MOST_DISTURBED * len(every),
            inputs=first.inputs,
            input_elements=first.input_elements,
            restored=first.restored,
            tf32=first.tf32,
            volume=first.volume,
            torch_inode=first.torch_inode,
            footprint_bytes=first.footprint_bytes,
            largest_block_bytes=first.result_bytes,  # Until an inspection tells better.
        )

    def _blocks(self, rounds: list[Round]) -> list[list[BlockTimes]]:
        return [[*filter(None, (one[self, probe] for one in rounds))] for probe in self.probes]


def ask_together(asked: Sequence[tuple[Contender, Probe, Request[Reply]]]) -> list[Reply | None]:
    """Let the probes work side by side, unless their threads would spin into each other."""
    if len(asked) > 1 and any(contender.pause for contender, *_ in asked):
        return [contender.ask(probe, request) for contender, probe, request in asked]
    due = [one for one in asked if not one[0].failure]
    replies: dict[Probe, Reply] = {}
    questions = [(probe, request) for _, probe, request in due]
    answers = [_reply_of(*questions[0])] if len(questions) == 1 else ask_each(questions)
    for (contender, probe, _), reply in zip(due, answers, strict=True):
        if isinstance(reply, ProbeFailure):
            if reply.status == Status.UNCAPTURABLE:  # It may have left CUDA's allocator half-way.
                probe.close()
            contender.fail(reply)
        else:
            replies[probe] = reply
            if contender.pause:
                probe.pause()
    return [replies.get(probe) for _, probe, _ in asked]


def _reply_of(probe: Probe, request: Request[Reply]) -> Reply | ProbeFailure:
    try:
        return probe.ask(request)
    except ProbeFailure as failure:
        return failure


def working(contenders: Sequence[Contender]) -> list[Contender]:
    return [contender for contender in contenders if not contender.failure]


def turns_of(contenders: Sequence[Contender]) -> list[tuple[Contender, Probe]]:
    """List each contender with each of its probes, in random order."""
    return shuffled([(contender, probe) for contender in contenders for probe in contender.probes])


def shuffled(items: list[Item]) -> list[Item]:
    return random.sample(items, len(items))
