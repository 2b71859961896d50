"""Prepares a case for timing: builds it in every probe, chooses its timer, and warms it up."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from opbench_probe.base.protocol import DEVICE_TIMERS
from opbench_probe.messages.timing import BlockSize, Build, ChooseTimer, WarmUp
from opbench_tasks.base.cases import Case
from opbench_tasks.measure.contenders import Contender, ask_together, turns_of, working
from opbench_tasks.measure.crew import Crew
from opbench_tasks.measure.timing import Timing


@dataclass(frozen=True)
class KnownSetup:
    """What an earlier timing of a case found: its timer, and whether its calls are stateless."""

    timer: str
    stateless: bool


class NeedsOwnProbes(Exception):
    """The variants of this case affect each other, so each must run in separate probe processes."""


def build_request(case: Case, timing: Timing) -> Build:
    flush = timing.l2_cache == "flushed"
    return Build(case.address, case.mode, graphs=timing.cuda_graphs, flush=flush)


def build(
    requests: dict[Contender, Build],
    crew: Crew,
    tell_imports: Callable[[list[Contender], bool], None],
) -> None:
    """Have every probe process of each contender build that contender's case.

    After each step, `tell_imports` is called with the contenders that were just built, and with
    whether some probes have yet to start building. NeedsOwnProbes is raised if variants turn out to
    affect each other.
    """
    crew.spread()
    for contender in requests:
        for probe in crew.load_failures.keys() & contender.probes:
            contender.fail(crew.load_failures[probe])
    groups = [*_with_probes_of_their_own([*requests])]
    first_alone = any(_first_should_lead(one, requests[one], crew) for one in requests)
    count = len(crew.probes[0])
    phases = [range(1), range(1, count)] if first_alone and count > 1 else [range(count)]
    for numbers in phases:
        # The second probe builds the variants in reverse order, which reveals any variant that
        # depends on another having been built first.
        for forwards, backwards in zip(groups, reversed(groups), strict=True):
            asked = [
                (one, one.probes[number], _as_far_as_known(one, requests[one], number))
                for number in numbers
                for one in (backwards if number == 1 else forwards)
            ]
            for (contender, *_), built in zip(asked, ask_together(asked), strict=True):
                if built:
                    contender.built.append(built)
            if any(map(_interferes_with_others, requests)):
                raise NeedsOwnProbes
            built_now = working([*dict.fromkeys(one for one, *_ in asked)])
            tell_imports(built_now, numbers[-1] < count - 1)


def choose_timers(contenders: Sequence[Contender]) -> list[Contender]:
    """Set each contender's timer, and return any extra contenders that need to be timed.

    Two builds both get one timer that works for both. A variant keeps the timer that suits it best,
    so that its reported time is directly measured. If that differs from the reference variant's
    timer, the two are also timed with a common timer, as extra contenders.
    """
    for one in (one for one in working(contenders) if not one.timer):
        is_on_the_host = one.built[0].device == "cpu"
        one.timer = (
            "host" if is_on_the_host else one.ask(one.probes[0], ChooseTimer(one.slot)) or ""
        )
    if not (timed := working(contenders)):
        return []
    if not timed[0].is_a_variant:
        timer = common_timer(*(one.timer for one in timed))
        for one in timed:
            one.timer = timer
        return []
    pairs = [(timed[0], variant) for variant in timed[1:]]
    needed = {(one, common_timer(a.timer, b.timer)): None for a, b in pairs for one in (a, b)}
    return [replace(one, timer=t, sizes=[], means_us=[]) for one, t in needed if t != one.timer]


def common_timer(*timers: str) -> str:
    """Given the timers that several cases need, return one timer that can time all of them."""
    if len({*timers}) == 1:
        return timers[0]
    return max(timers, key=DEVICE_TIMERS.index) if {*timers} <= {*DEVICE_TIMERS} else "synchronize"


def warm_up(contenders: Sequence[Contender], crew: Crew, timing: Timing) -> None:
    """Warm up each contender, and choose how many calls make up one of its timed blocks.

    On the CPU, every probe warms up in turn. On an accelerator, one probe finds the block size, and
    then all probes run one rehearsal block concurrently.
    """
    if any(one.timer == "host" for one in contenders):
        crew.gather()
    for one, probe in turns_of(working(contenders)):
        is_due = one.timer == "host" or probe is one.probes[0]
        if is_due and (size := one.ask(probe, WarmUp(one.timer, timing.block_ms, one.slot))):
            one.sizes.append(size)
    typical = {one: one.typical_size() for one in working(contenders)}
    for one in typical:
        # Two builds use the same block size, so that their blocks differ only in the process.
        # Variants may differ a thousandfold in speed, so each keeps its own size.
        one.size = typical[one] if one.is_a_variant else _fitting_all([*typical.values()])
    for some in _with_probes_of_their_own([one for one in typical if one.timer != "host"]):
        ask_together([(one, probe, one.block()) for one, probe in turns_of(some)])
    crew.gather()


def _with_probes_of_their_own(contenders: list[Contender]) -> Iterator[list[Contender]]:
    """Split the contenders, in order, into groups whose members share no probe process.

    The members of a group can therefore work concurrently.
    """
    while contenders:
        firsts = {one.probes[0]: one for one in reversed(contenders)}
        yield [one for one in contenders if one in firsts.values()]
        contenders = [one for one in contenders if one not in firsts.values()]


def _first_should_lead(contender: Contender, request: Build, crew: Crew) -> bool:
    """Return whether one probe should build the case before the other probes start.

    The others then benefit from what the first has compiled and imported, and from its finding of
    whether calls change the case's state.
    """
    is_cheap = contender.case.device != "cpu" or request.stateless or crew.has_a_core_for_each
    return request.mode != "eager" or not is_cheap


def _as_far_as_known(contender: Contender, request: Build, probe_number: int) -> Build:
    stateless = not contender.built[0].restored if contender.built else request.stateless
    watches_rivals = request.watches_rivals and probe_number < 2
    return replace(request, stateless=stateless, watches_rivals=watches_rivals)


def _interferes_with_others(contender: Contender) -> bool:
    ways = {built.way for built in contender.built if built.way}
    return len(ways) > 1 or any(built.disturbs_variants for built in contender.built)


def _fitting_all(sizes: list[BlockSize]) -> BlockSize:
    return BlockSize(
        calls=min(size.calls for size in sizes),
        lead_calls=max(size.lead_calls for size in sizes),
        call_ns=max(size.call_ns for size in sizes),
        warmup_calls=0,
    )
