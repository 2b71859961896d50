"""Calls a timed case three more times, to find its memory use, its work and its outputs."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from opbench_probe.inspection import limits
from opbench_probe.inspection.outputs import Outputs
from opbench_probe.messages.inspecting import Facts
from opbench_probe.runtime.profiling import profiled
from opbench_probe.runtime.tf32 import uses_tf32
from opbench_probe.runtime.workload import Workload


def inspect(work: Workload, eager: Callable[[], Workload], method: limits.Method | None) -> Facts:
    """Return the case's peak memory, bytes moved, FLOPs and a summary of its outputs.

    `eager` returns the case uncompiled, since the operators of compiled code cannot be counted. If
    `method` is given, the machine's peak bandwidth and FLOP rate are measured with it and included.
    A fact that cannot be found is left unset.
    """
    facts, outputs, is_tf32 = Facts(), Outputs(work), False
    with suppress(Exception):
        work.reset()
        profile = profiled(work.call, work.device, work.reset)
        is_tf32 = uses_tf32(work.device, profile.operators)
        facts.peak_bytes = profile.peak_bytes
        facts.largest_block_bytes = max(profile.allocations, default=0)
        if method:
            has_engine = bool(work.seeds) and not work.clocked
            facts.overhead_us = limits.overhead_us(len(profile.operators), has_engine)
    with suppress(Exception):
        from opbench_probe.inspection.counting import Counter  # Torch 1 has no dispatch modes.

        plain, counter = eager(), Counter()
        if plain is work:
            result = outputs.take(counter.watching(work.call))
        else:
            plain.reset()
            result = counter.watching(plain.call)()
        _add_work_and_limits(facts, work, counter.totals(result), method, is_tf32)
    with suppress(Exception):
        outputs.describe(facts)
    return facts


def _add_work_and_limits(
    facts: Facts, work: Workload, totals: Any, method: limits.Method | None, is_tf32: bool
) -> None:
    declared = getattr(type(work.benchmark), "get_memory_traffic_bytes", None)
    own = declared and not work.seeds and not declared.__module__.startswith("opbench_probe")
    bytes_moved = int(work.benchmark.get_memory_traffic_bytes() or 0) if own else totals.bytes_moved
    facts.bytes_moved, facts.flops = bytes_moved, totals.flops
    if method and bytes_moved and not totals.uncounted:
        threads = torch.get_num_threads()
        facts.limit_gb_per_s = limits.gb_per_s(method, threads, bytes_moved)
        if totals.flops:
            facts.limit_gflop_per_s = limits.gflop_per_s(method, threads, totals.dtype, is_tf32)
