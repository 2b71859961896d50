"""Answers the requests for a timed case's memory use, work, outputs and loaded code."""

from __future__ import annotations

from opbench_probe.inspection.facts import inspect
from opbench_probe.inspection.limits import Method
from opbench_probe.messages.inspecting import Facts, Inspect, LoadedCode, MeasurePeak, TraceCode
from opbench_probe.runtime.profiling import profiled
from opbench_probe.serving.bench import BENCH
from opbench_probe.serving.loop import answers
from opbench_probe.surveying.loaded import loaded_code


@answers(Inspect)
def inspect_case(request: Inspect) -> Facts:
    slot = BENCH.slots[0]
    method = Method(slot.work.device, slot.request.graphs, slot.request.flush)
    return inspect(slot.work, slot.eager, method if request.with_limits else None)


@answers(MeasurePeak)
def measure_peak(request: MeasurePeak) -> int | None:
    slot = BENCH.slots[request.slot]
    slot.work.reset()
    peak_bytes = profiled(slot.work.call, slot.work.device, slot.work.reset).peak_bytes
    BENCH.end_turn(slot)
    return peak_bytes


@answers(TraceCode)
def trace_code(_: TraceCode) -> LoadedCode:
    return loaded_code(BENCH.slots[0].work)
