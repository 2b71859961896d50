"""Answers the requests to check a case's outputs, as the candidate or as the baseline."""

from __future__ import annotations

from typing import Any

from opbench_probe.checking.check import check
from opbench_probe.checking.findings import CallFails
from opbench_probe.checking.other_build import OtherBuild, piece_to_send, to_send
from opbench_probe.checking.subject import Subject
from opbench_probe.checking.variants import check_variant, options_of, unless_other_work
from opbench_probe.messages.checking import (
    Agreement,
    CheckBuild,
    CheckVariant,
    FetchValues,
    Observe,
    Observed,
    Relayed,
    Step,
    TimeRepeats,
)
from opbench_probe.messages.wire import Request
from opbench_probe.serving.bench import BENCH
from opbench_probe.serving.loop import answers, ask_back


@answers(CheckVariant)
def check_a_variant(request: CheckVariant) -> Agreement | None:
    slot = BENCH.slots[request.slot]
    assert slot.config
    how = slot.request.address.grad_input, request.reference, request.tolerance
    return check_variant(slot.work, slot.config, *how)


@answers(CheckBuild)
def check_a_build(request: CheckBuild) -> Step:
    options = options_of(BENCH.slots[0].work, request.tolerance)._replace(
        is_of_builds=request.reference is None,
        makes_own_inputs=True,
        looks_faster=request.looks_faster,
    )
    found = check(_subject(), OtherBuild(_ask_the_baseline), options)
    if request.reference is None:
        return found
    return unless_other_work(found, BENCH.slots[0].work, request.reference)


@answers(Observe)
def observe(request: Observe) -> Observed:
    slot = BENCH.slots[0]
    slot.observation = None  # Free the last observation before making the next.
    slot.observation = _subject().observe(request.run)
    return to_send(slot.observation)


@answers(FetchValues)
def fetch_values(request: FetchValues) -> str:
    observation = BENCH.slots[0].observation
    assert observation
    return piece_to_send(observation, request)


@answers(TimeRepeats)
def time_repeats(request: TimeRepeats) -> float:
    return _subject().gain_from_repeats(request.input)


def _subject() -> Subject:
    slot = BENCH.slots[0]
    # Without a config no fresh inputs are made, which would not be resized.
    config = None if slot.request.resize else slot.config
    slot.subject = slot.subject or Subject.of(slot.work, config, slot.request.address.grad_input)
    return slot.subject


def _ask_the_baseline(question: Request[Any]) -> Any:
    relayed: Relayed = ask_back(question)
    if relayed.failure:
        raise CallFails(relayed.failure, relayed.cause)
    return relayed.reply
