"""Answers what else there is to know of the case that has been timed."""

from __future__ import annotations

from opbench_probe.bench import BENCH
from opbench_probe.inspection.agreement import agreement
from opbench_probe.inspection.facts import inspect
from opbench_probe.inspection.limits import Method
from opbench_probe.messages.inspecting import (
    Agreement,
    CheckAgreement,
    Facts,
    FetchOutput,
    Inspect,
    LoadedCode,
    MeasurePeak,
    TraceCode,
)
from opbench_probe.profiling import profiled
from opbench_probe.serving.loop import answers
from opbench_probe.surveying.loaded import loaded_code


@answers(Inspect)
def inspect_case(request: Inspect) -> Facts:
    slot = BENCH.slots[0]
    method = Method(slot.work.device, slot.request.graphs, slot.request.flush)
    facts, slot.outputs = inspect(slot.work, slot.eager, method if request.with_limits else None)
    return facts


@answers(FetchOutput)
def fetch_output(request: FetchOutput) -> str:
    outputs = BENCH.slots[0].outputs
    assert outputs
    return outputs.values(request.number)


@answers(MeasurePeak)
def measure_peak(request: MeasurePeak) -> int | None:
    slot = BENCH.slots[request.slot]
    slot.work.reset()
    peak_bytes = profiled(slot.work.call, slot.work.device, slot.work.reset).peak_bytes
    BENCH.end_turn(slot)
    return peak_bytes


@answers(CheckAgreement)
def check_agreement(request: CheckAgreement) -> Agreement:
    slot = BENCH.slots[request.slot]
    assert slot.config
    return agreement(slot.work, slot.config, request.reference)


@answers(TraceCode)
def trace_code(_: TraceCode) -> LoadedCode:
    return loaded_code(BENCH.slots[0].work)
