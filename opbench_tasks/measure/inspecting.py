"""Inspects a case after it has been timed, for its memory use, outputs and loaded code."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from opbench_probe.base.declarations import is_for_pytest
from opbench_probe.messages.checking import CALL_FAILS, NO_MEMORY
from opbench_probe.messages.inspecting import Facts, Inspect, MeasurePeak, TraceCode
from opbench_probe.messages.timing import FinishTest
from opbench_tasks.base.verdicts import Status
from opbench_tasks.measure.checking import check_build, check_variant
from opbench_tasks.measure.contenders import Contender
from opbench_tasks.measure.job import BASELINE, CANDIDATE, Job
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.probe import Probe, ProbeFailure, ask_each
from opbench_tasks.measure.spread import median_us
from opbench_tasks.measure.target import PROBE_HOME

Measurements = dict[int, Measurement]  # Keyed by the index of the build or variant.

# Below this ratio of times, the output check also tests whether the candidate caches its results.
_MAY_BE_CACHED = 0.8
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
    """Add each build's peak memory, bytes, FLOPs and output summary to its entry in `found`.

    With `limits`, the machine's peak rates are also measured for the candidate. If a probe fails
    here, its measurement keeps its times and only lacks these facts.
    """
    asked = [
        (probe, Inspect(limits and side == CANDIDATE))
        for side, probe in enumerate(probes)
        if found[side].status == Status.OK
    ]
    facts = dict.fromkeys(probes, Facts())
    # Limits are measured by timing, so only one probe may run at a time.
    for some in [[one] for one in asked] if limits or in_turn else [asked]:
        replies = zip(some, ask_each(some), strict=True)
        facts |= {probe: reply for (probe, _), reply in replies if isinstance(reply, Facts)}
    for side, own in enumerate(facts.values()):
        copied = {name: getattr(own, name) for name in _COPIED if getattr(own, name) is not None}
        found[side] = replace(found[side], **copied, **output_columns(own))


def output_columns(facts: Facts) -> dict[str, Any]:
    if not (outputs := facts.outputs):
        return {}
    steady = [output.checksum for output in outputs if not output.varies]
    return {
        "outputs": ";".join(output.form or "varies" for output in outputs),
        "output_nans": sum(output.nans for output in outputs),
        "output_checksum": sum(steady) if steady else None,
    }


def add_checks(found: Measurements, probes: Sequence[Probe], job: Job) -> None:
    """Check the candidate's outputs against the baseline's and, for a variant, the reference's.

    The results are added to the candidate's entry in `found`.
    """
    own, other = found[CANDIDATE], found.get(BASELINE)
    if own.samples_us and other and other.samples_us:
        looks_faster = median_us(own.samples_us) < _MAY_BE_CACHED * median_us(other.samples_us)
        agreement = check_build(probes[CANDIDATE], probes[BASELINE], job.tolerance, looks_faster)
        own = replace(own, against_baseline=agreement)
    if own.samples_us and job.checks_a_variant and job.case.variant:
        own = replace(
            own, against_reference=check_variant(probes[CANDIDATE], 0, None, job.tolerance)
        )
    found[CANDIDATE] = own


def add_loaded_code(found: Measurements, probes: Sequence[Probe]) -> None:
    for side, probe in enumerate(probes):
        if found[side].status == Status.OK:
            try:
                found[side] = replace(found[side], loaded=probe.ask(TraceCode()))
            # A time must not count if the code that ran is unknown.
            except ProbeFailure as failure:
                found[side] = Measurement(failure.status, str(failure))


def add_failures_of_tests(found: Measurements, contenders: Sequence[Contender]) -> None:
    """Let each pytest test continue after its timed call, and fail the case if the test fails."""
    for one in contenders:
        probe = one.probes[-1]
        if (
            found[one.number].status == Status.OK
            and is_for_pytest(PROBE_HOME / one.case.file)
            and probe.usable
        ):
            try:
                if failure := probe.ask(FinishTest()):
                    found[one.number] = Measurement(
                        Status.ERROR, f"the test failed after its timed call: {failure}"
                    )
            except ProbeFailure as ended:
                found[one.number] = Measurement(ended.status, str(ended))


def add_agreements(found: Measurements, contenders: Sequence[Contender], job: Job) -> None:
    """Add each variant's peak memory, and its agreement with the reference variant, to `found`.

    A check that fails may damage its probe, so that probe is not used again. A variant that has no
    undamaged probe left is checked in a later wave.
    """
    spoilt: set[Probe] = set()
    has_reference = 0 in found and found[0].status == Status.OK
    for one in contenders:
        probe = next((probe for probe in one.probes if probe not in spoilt), None)
        if not (probe and one.number in job.unchecked and found[one.number].status == Status.OK):
            continue
        peak_bytes, agreement = None, None
        with suppress(ProbeFailure):
            peak_bytes = probe.ask(MeasurePeak(one.slot))
        if one.number and has_reference:
            agreement = check_variant(probe, one.slot, job.case.variant, job.tolerance)
            if not agreement:  # The reference runs in separate probes, so compare across processes.
                theirs = contenders[0].probes[0]
                agreement = check_build(probe, theirs, job.tolerance, True, job.case.variant)
        if not probe.usable or (agreement and agreement.cause in (CALL_FAILS, NO_MEMORY)):
            spoilt.add(probe)
        found[one.number] = replace(
            found[one.number],
            is_checked=has_reference,
            peak_bytes=peak_bytes,
            against_reference=agreement,
        )
