"""The settings of the timing method."""

import os
from dataclasses import dataclass, fields
from typing import Literal

from opbench_tasks.base.errors import UsageError


@dataclass(frozen=True)
class Timing:
    processes: int = 4
    rounds: int = 20  # The maximum; a case may get fewer.
    block_ms: float = 1.0
    # After this time, a slow case stops at the minimum number of rounds.
    case_budget_s: float = 0.15
    threads: int = 1
    cores: tuple[int, ...] = ()
    lanes: int | None = None  # The maximum. By default, as many as the machine allows.
    fix_allocator: bool = True
    inspect: bool = True  # Also record each case's bytes, FLOPs, peak memory and output.
    timeout_s: float = 60.0  # For each step: an import, an init with its warm-up, a block.
    compile_timeout_s: float = 600.0  # Replaces `timeout_s` for an init that compiles.
    memory_limit_mb: int | None = None  # For each probe.
    cuda_graphs: bool = True
    # By default, flushed for a ranking and warm otherwise.
    l2_cache: Literal["warm", "flushed"] | None = None
    lock_folder: str = "/tmp/opbench-locks"  # Not TMPDIR, which differs between users.
    withheld: tuple[str, ...] = ()  # Environment variables that probes do not inherit.
    writable: tuple[str, ...] = ()  # Extra cache folders that a timer script may write to.
    # Run timer scripts even if the system cannot block their writes.
    unguarded_scripts: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value) in (int, float) and not 0 < value < float("inf"):
                raise ValueError(f"{field.name} must be above 0, not {value}")

    def all_cores(self) -> list[int]:
        if not hasattr(os, "sched_getaffinity"):
            return list(range(os.cpu_count() or 1))
        return sorted(set(self.cores) or os.sched_getaffinity(0))

    def pinned_cores(self, threads: int) -> list[int]:
        """Return the cores for a single lane, or an empty list if pinning is not supported."""
        if not hasattr(os, "sched_getaffinity"):
            return []
        allowed = sorted(os.sched_getaffinity(0))
        # Default to the highest-numbered cores, since the lowest handle most interrupts.
        cores = sorted(set(self.cores)) or allowed[-threads:]
        if not set(cores) <= set(allowed):
            raise UsageError(f"timing.cores is {cores}, but only {allowed} can be used here")
        if len(cores) < threads:
            raise UsageError(f"threads is {threads}, more than the cores {cores}")
        return cores
