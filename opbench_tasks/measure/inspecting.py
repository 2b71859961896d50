"""Adds to a case's times what one probe of each side or variant finds out about it afterwards."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from opbench_probe.messages.inspecting import (
    Agreement,
    CheckAgreement,
    Facts,
    FetchOutput,
    Inspect,
    MeasurePeak,
    TraceCode,
)
from opbench_tasks.base.verdicts import Status
from opbench_tasks.measure.contenders import Contender
from opbench_tasks.measure.job import BASELINE, CANDIDATE, Job
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.outputs import OutputCheck, check_outputs, output_columns
from opbench_tasks.measure.probe import Probe, ProbeFailure, ask_each

Measurements = dict[int, Measurement]  # By side, or by variant.

_COPIED = (
    "peak_bytes",
    "largest_block_bytes",
    "bytes_moved",
    "flops",
    "limit_gb_per_s",
    "limit_gflop_per_s",
    "overhead_us",
)


def add_facts(found: Measurements, probes: Sequence[Probe], limits: bool, in_turn: bool) -> None:
    """Inspect the case. A probe that fails now costs it these facts, and not its times."""
    asked = [
        (probe, Inspect(limits and side == CANDIDATE))
        for side, probe in enumerate(probes)
        if found[side].status == Status.OK
    ]
    facts = dict.fromkeys(probes, Facts())
    for some in [[one] for one in asked] if limits or in_turn else [asked]:  # Limits are timed.
        replies = zip(some, ask_each(some), strict=True)
        facts |= {probe: reply for (probe, _), reply in replies if isinstance(reply, Facts)}
    for side, own in enumerate(facts.values()):
        copied = {name: getattr(own, name) for name in _COPIED if getattr(own, name) is not None}
        found[side] = replace(found[side], **copied, **output_columns(own))
    if len(probes) == 2:
        with suppress(ProbeFailure):
            check, change = check_outputs(
                facts[probes[CANDIDATE]],
                facts[probes[BASELINE]],
                lambda number: probes[CANDIDATE].ask(FetchOutput(number)),
                lambda number: probes[BASELINE].ask(FetchOutput(number)),
            )
            found[CANDIDATE] = replace(found[CANDIDATE], output_check=check, output_change=change)


def add_loaded_code(found: Measurements, probes: Sequence[Probe]) -> None:
    for side, probe in enumerate(probes):
        if found[side].status == Status.OK:
            try:
                found[side] = replace(found[side], loaded=probe.ask(TraceCode()))
            except ProbeFailure as failure:  # A time of unknown code must not count.
                found[side] = Measurement(failure.status, str(failure))


def add_agreements(found: Measurements, contenders: Sequence[Contender], job: Job) -> None:
    """Take each variant's peak memory, and check it against the reference.

    A check that fails may have spoilt its probe. A variant with no other is left for a later wave.
    """
    spoilt: set[Probe] = set()
    has_reference = 0 in found and found[0].status == Status.OK
    for one in contenders:
        probe = next((probe for probe in one.probes if probe not in spoilt), None)
        if not (probe and one.number in job.unchecked and found[one.number].status == Status.OK):
            continue
        peak_bytes, agreement = None, Agreement(None, None)
        try:
            with suppress(ProbeFailure):
                peak_bytes = probe.ask(MeasurePeak(one.slot))
            if one.number and has_reference:
                agreement = probe.ask(CheckAgreement(one.slot, job.case.variant))
        except ProbeFailure as failure:
            spoilt.add(probe)
            agreement = Agreement(OutputCheck.DIFFERS, f"its check fails: {failure}")
        spoilt |= set() if probe.usable else {probe}
        found[one.number] = replace(
            found[one.number],
            is_checked=has_reference,
            peak_bytes=peak_bytes,
            output_check=OutputCheck(agreement.output_check) if agreement.output_check else None,
            output_change=agreement.output_change,
            largest_error=agreement.largest_error,
        )
