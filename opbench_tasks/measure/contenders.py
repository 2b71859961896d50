"""Contenders, which take turns being timed: the builds of a comparison, or a case's variants."""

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

_MOST_DISTURBED = 0.25  # The share of disturbed blocks that the medians can tolerate.


class VariantFailed(Exception):
    """A variant failed.

    It may have damaged the probe processes that it shares with other variants, so those variants
    are timed again without it.
    """

    def __init__(self, contender: "Contender") -> None:
        self.contender = contender


@dataclass(eq=False)
class Contender:
    """One build or variant of a case: its probe processes, its timer, and their replies so far."""

    number: int  # Its index in the job's list of cases.
    case: Case
    probes: list[Probe]
    slot: int = 0
    # Suspend each probe between its turns, so that its spinning threads cannot disturb another.
    pause: bool = False
    is_a_variant: bool = False
    timer: str = ""
    failure: ProbeFailure | None = None
    built: list[Built] = field(default_factory=list)
    sizes: list[BlockSize] = field(default_factory=list)  # The size that each probe proposed.
    size: BlockSize = field(default=BlockSize(0, 0, 0, 0))  # The size that is used for timing.
    means_us: list[float] = field(default_factory=list)

    def ask(self, probe: Probe, request: Request[Reply]) -> Reply | None:
        """Send a request to one of this contender's probes, and return the reply.

        Return None if this or any earlier request of the contender has failed, so that the other
        build can still be timed. A failing variant raises VariantFailed instead.
        """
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
            # The first probe compiles, and the others find the result in the cache.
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
            # A later inspection of the case may replace this with a more exact value.
            largest_block_bytes=first.result_bytes,
        )

    def _blocks(self, rounds: list[Round]) -> list[list[BlockTimes]]:
        return [[*filter(None, (one[self, probe] for one in rounds))] for probe in self.probes]


def ask_together(asked: Sequence[tuple[Contender, Probe, Request[Reply]]]) -> list[Reply | None]:
    """Send each request to its probe, and return the replies, with None for each failure.

    The probes work concurrently, unless they are multi-threaded and would disturb each other.
    """
    if len(asked) > 1 and any(contender.pause for contender, *_ in asked):
        return [contender.ask(probe, request) for contender, probe, request in asked]
    due = [one for one in asked if not one[0].failure]
    replies: dict[Probe, Reply] = {}
    questions = [(probe, request) for _, probe, request in due]
    answers = [_reply_of(*questions[0])] if len(questions) == 1 else ask_each(questions)
    for (contender, probe, _), reply in zip(due, answers, strict=True):
        if isinstance(reply, ProbeFailure):
            # A failed graph capture may leave CUDA's allocator in an inconsistent state.
            if reply.status == Status.UNCAPTURABLE:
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
    """List every pair of a contender and one of its probes, in random order."""
    return shuffled([(contender, probe) for contender in contenders for probe in contender.probes])


def shuffled(items: list[Item]) -> list[Item]:
    return random.sample(items, len(items))
