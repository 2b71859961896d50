"""The settings of the timing method."""

import os
from dataclasses import dataclass, fields
from typing import Literal

from opbench_tasks.base.errors import UsageError


@dataclass(frozen=True)
class Timing:
    processes: int = 4
    rounds: int = 20  # At most.
    block_ms: float = 1.0
    case_budget_s: float = 0.15  # Past it, a slow case gets no more rounds than it must.
    threads: int = 1
    cores: tuple[int, ...] = ()
    lanes: int | None = None  # At most. By default, as many as the machine allows.
    fix_allocator: bool = True
    inspect: bool = True  # Take each case's bytes, FLOPs, peak memory and output too.
    timeout_s: float = 60.0  # For each step: an import, an init with its warm-up, a block.
    compile_timeout_s: float = 600.0  # In its place, for an init with a compilation.
    memory_limit_mb: int | None = None  # For each probe.
    cuda_graphs: bool = True
    l2_cache: Literal["warm", "flushed"] | None = None  # Warm, but for a ranking.
    lock_folder: str = "/tmp/opbench-locks"  # Not TMPDIR, which differs between users.
    withheld: tuple[str, ...] = ()  # Variables that probes do not get.
    writable: tuple[str, ...] = ()  # Further caches that a timer script may write to.
    unguarded_scripts: bool = False  # Run them even where the system cannot refuse their writes.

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
        """Return the cores for a single lane; none where the system cannot pin."""
        if not hasattr(os, "sched_getaffinity"):
            return []
        allowed = sorted(os.sched_getaffinity(0))
        # The last ones by default, since the first take most interrupts.
        cores = sorted(set(self.cores)) or allowed[-threads:]
        if not set(cores) <= set(allowed):
            raise UsageError(f"timing.cores is {cores}, but only {allowed} can be used here")
        if len(cores) < threads:
            raise UsageError(f"threads is {threads}, more than the cores {cores}")
        return cores
