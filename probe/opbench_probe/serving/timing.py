"""Answers the requests to build a case and to time it."""

from __future__ import annotations

import functools

from opbench_probe.messages.timing import (
    BlockSize,
    BlockTimes,
    Build,
    Built,
    ChooseTimer,
    FinishTest,
    Release,
    TimeBlock,
    TimeControl,
    TimeStretch,
    WarmUp,
)
from opbench_probe.runtime import placement
from opbench_probe.serving.bench import BENCH
from opbench_probe.serving.loop import answers
from opbench_probe.timing import sampling
from opbench_probe.timing.control import control_ns
from opbench_probe.timing.timer_choice import best_timer, block_size


@answers(Build)
def build(request: Build) -> Built:
    return BENCH.build(request)


@answers(ChooseTimer)
def choose_timer(request: ChooseTimer) -> str:
    slot = BENCH.slots[request.slot]
    timer = best_timer(slot.work, slot.request.graphs)
    BENCH.end_turn(slot)
    return timer


@answers(WarmUp)
def warm_up(request: WarmUp) -> BlockSize:
    slot = BENCH.slots[request.slot]
    size = block_size(slot.timer(request.timer), slot.work, request.block_ms * 1e6, _threads())
    BENCH.end_turn(slot)
    return size


@answers(TimeBlock)
def time_block(request: TimeBlock) -> BlockTimes:
    undisturbed = sampling.undisturbed_threads if _threads() > 1 else sampling.undisturbed
    block = undisturbed(_led_in(request), request.calls)
    BENCH.end_turn(BENCH.slots[request.slot])
    control = control_ns() if request.control else None
    return BlockTimes(block.time_ns, block.launch_ns, control, block.waited_ns)


@answers(TimeStretch)
def time_stretch(request: TimeStretch) -> list[float]:
    run = _led_in(request)
    times_ns = [run(request.calls).time_ns for _ in range(request.pieces)]
    BENCH.end_turn(BENCH.slots[request.slot])
    return times_ns


@answers(TimeControl)
def time_control(_: TimeControl) -> int:
    return control_ns()


@answers(FinishTest)
def finish_a_test(_: FinishTest) -> str | None:
    from opbench_probe.pytest_files.running import finish_test

    for slot in BENCH.slots.values():
        slot.work.reset()
    BENCH.slots.clear()
    return finish_test()


@answers(Release)
def release(_: Release) -> bool:
    return BENCH.release()


def _led_in(request: TimeBlock | TimeStretch) -> sampling.Run:
    """Make the request's untimed warm-up calls, and return the function that times a block."""
    slot = BENCH.slots[request.slot]
    run = functools.partial(slot.timer(request.timer), slot.work)
    if request.lead_calls:
        run(request.lead_calls)
    return run


def _threads() -> int:
    return (placement.current or placement.usual).threads
