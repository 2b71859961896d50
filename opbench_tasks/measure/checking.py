"""Asks a probe process to check a case's outputs.

If the check itself fails, the outputs are reported as unchecked, and not as wrong.
"""

from contextlib import suppress
from typing import Any

from opbench_probe.messages.checking import (
    CALL_FAILS,
    NO_MEMORY,
    NO_TIME,
    UNCHECKED,
    Agreement,
    CheckBuild,
    CheckVariant,
    Observe,
    Relayed,
    Run,
)
from opbench_probe.messages.wire import Request
from opbench_tasks.base.verdicts import Status
from opbench_tasks.measure.probe import Probe, ProbeFailure


def check_variant(
    probe: Probe, slot: int, reference: str | None, tolerance: float | None
) -> Agreement | None:
    try:
        return probe.ask(CheckVariant(slot, reference, tolerance))
    except ProbeFailure as failure:
        return _unchecked(failure, is_own_fault=True)


def check_build(
    candidate: Probe,
    baseline: Probe,
    tolerance: float | None,
    looks_faster: bool,
    reference: str | None = None,
) -> Agreement:
    """Compare the outputs of the case in the `candidate` probe with those in `baseline`.

    The candidate's probe runs the check, and this function relays its questions to the baseline's
    probe. If `reference` is given, the probes hold two variants instead of two builds, and
    `reference` names the variant in `baseline`.
    """
    try:
        step = candidate.ask(CheckBuild(tolerance, looks_faster, reference))
        while not isinstance(step, Agreement):
            step = candidate.ask(_answer(baseline, step))
    except ProbeFailure as failure:
        has_outputs = False
        with suppress(ProbeFailure):
            has_outputs = bool(baseline.ask(Observe(Run())).labels)
        return _unchecked(failure, is_own_fault=has_outputs)
    return step


def _answer(baseline: Probe, question: Request[Any]) -> Relayed:
    try:
        return Relayed(baseline.ask(question))
    except ProbeFailure as failure:
        return Relayed(failure=str(failure), cause=_cause(failure))


def _unchecked(failure: ProbeFailure, is_own_fault: bool) -> Agreement:
    words = f"the check fails: {str(failure).splitlines()[0]}"
    return Agreement(UNCHECKED, words, cause=_cause(failure), is_own_fault=is_own_fault)


def _cause(failure: ProbeFailure) -> str:
    if failure.status == Status.TIMEOUT:
        return NO_TIME
    return NO_MEMORY if failure.shortage else CALL_FAILS
