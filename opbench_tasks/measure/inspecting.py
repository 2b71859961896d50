"""Adds to a case's times what one probe of each side finds out about it afterwards."""

from contextlib import suppress
from dataclasses import replace

from opbench_tasks.base.verdicts import Status
from opbench_tasks.measure.job import BASELINE, CANDIDATE, Job
from opbench_tasks.measure.measurement import LoadedCode, Measurement
from opbench_tasks.measure.outputs import Facts, OutputCheck, check_outputs, output_columns
from opbench_tasks.measure.probe import Probe, ProbeFailure

_COPIED = (
    "peak_bytes",
    "largest_block_bytes",
    "bytes_moved",
    "flops",
    "limit_gb_per_s",
    "limit_gflop_per_s",
    "overhead_us",
)


def with_facts(
    measurements: list[Measurement], probes: list[Probe], limits: bool
) -> list[Measurement]:
    """Inspect the case. A probe that fails now costs it these facts, and not its times."""
    facts = [
        _ask(probe, limits and side == CANDIDATE) if measurements[side].status == Status.OK else {}
        for side, probe in enumerate(probes)
    ]
    found = [
        replace(
            measurement,
            **{name: own[name] for name in _COPIED if name in own},
            **output_columns(own),
        )
        for measurement, own in zip(measurements, facts, strict=True)
    ]
    if len(probes) == 2:
        with suppress(ProbeFailure):
            check, change = check_outputs(
                facts[0],
                facts[1],
                lambda number: probes[0].ask("output_values", number=number),
                lambda number: probes[1].ask("output_values", number=number),
            )
            found[0] = replace(found[0], output_check=check, output_change=change)
    return found


def with_loaded_code(measurement: Measurement, probe: Probe) -> Measurement:
    if measurement.status != Status.OK:
        return measurement
    try:
        return replace(measurement, loaded=LoadedCode(**probe.ask("loaded_code")))
    except ProbeFailure as failure:  # A time of unknown code must not count.
        return Measurement(failure.status, str(failure))


def with_agreement(
    measurements: list[Measurement], probes: list[Probe], job: Job
) -> list[Measurement]:
    """Take each side's peak memory, and check the candidate's variant against the baseline's."""
    found = [*measurements]
    for side, probe in enumerate(probes):
        if found[side].status == Status.OK:
            with suppress(ProbeFailure):
                found[side] = replace(found[side], peak_bytes=probe.ask("peak_bytes"))
    if job.case_of(BASELINE) != job.case and all(one.status == Status.OK for one in found):
        try:
            told = probes[CANDIDATE].ask("agreement", reference=job.case_of(BASELINE).variant)
        except ProbeFailure as failure:
            told = {
                "output_check": OutputCheck.DIFFERS,
                "output_change": f"its check fails: {failure}",
            }
        told["output_check"] = told["output_check"] and OutputCheck(told["output_check"])
        found[CANDIDATE] = replace(found[CANDIDATE], **told)
    return found


def _ask(probe: Probe, limits: bool) -> Facts:
    try:
        return dict(probe.ask("inspect", with_limits=limits))
    except ProbeFailure:
        return {}
