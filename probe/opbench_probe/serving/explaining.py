"""Answers the requests for a case's profile and for its reproducer."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from dataclasses import replace

from opbench_probe.explaining.calls import export_trace, profile_calls, python_calls
from opbench_probe.explaining.configuration import configuration
from opbench_probe.explaining.imports import imports_for
from opbench_probe.explaining.recording import record, require_that_it_runs
from opbench_probe.importing.sources import ROOT
from opbench_probe.messages.explaining import (
    CallDescription,
    CallProfile,
    DescribeCall,
    ExportTrace,
    ProfileCalls,
    Record,
    Recording,
)
from opbench_probe.registering import registry
from opbench_probe.runtime.profiling import profiled
from opbench_probe.runtime.workload import Workload
from opbench_probe.serving.bench import BENCH
from opbench_probe.serving.loop import answers
from opbench_probe.suite_files import loading
from opbench_probe.workloads import cases


@answers(ProfileCalls)
def profile(request: ProfileCalls) -> CallProfile:
    return profile_calls(_to_profile(), request.calls)


@answers(ExportTrace)
def trace(request: ExportTrace) -> str:
    return export_trace(_to_profile(), request.calls)


@answers(DescribeCall)
def describe_call(_: DescribeCall) -> CallDescription:
    work = BENCH.slots[0].work
    work.reset()
    allocations = profiled(work.call, work.device, work.reset).allocations
    return CallDescription(allocations, python_calls(work), configuration())


@answers(Record)
def record_case(request: Record) -> Recording:
    def prepare() -> Callable[[], Workload]:
        # The benchmark's own file must not be recorded as a library.
        registry.DECLARING_FILES.add(str(ROOT / request.address.file))
        config = loading.config_at(request.address)
        return functools.partial(cases.build, config, request.address.grad_input)

    if request.with_libraries:
        # Calls inside compiled code cannot be recorded. The probe is not reused after this.
        os.environ["TORCHDYNAMO_DISABLE"] = "1"
    lines = record(prepare, request.with_libraries)
    if request.with_libraries:
        require_that_it_runs(lines)
    return replace(lines, imports=imports_for(lines, ROOT / request.address.file))


def _to_profile() -> Workload:
    work = BENCH.slots[0].work
    # On an accelerator, the profiler's hooks stay installed and slow every later launch.
    BENCH.is_tainted |= work.device != "cpu"
    return work
