"""Sets the number of threads that torch uses in this process, and the cores that it runs on."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch


class Placement(NamedTuple):
    threads: int
    cores: list[int]


usual = Placement(1, [])
current: Placement | None = None
_case_overrides: tuple[int | None, list[int] | None] = None, None


def settle(threads: int, cores: list[int]) -> None:
    """Set the default thread count and cores. The current case's overrides stay in force."""
    global usual
    usual = Placement(threads, cores)
    use(*_case_overrides)


def use(threads: int | None = None, cores: list[int] | None = None) -> Placement:
    """Apply a case's thread count and cores. An argument that is None takes the default."""
    global current, _case_overrides
    _case_overrides = threads, cores
    wanted = Placement(threads or usual.threads, cores or usual.cores)
    # Ask torch and not `current`, since a benchmark may have changed the thread count.
    if torch.get_num_threads() != wanted.threads or current is None:
        torch.set_num_threads(wanted.threads)
    if current != wanted:
        current = wanted
        # SCHED_BATCH keeps the probe from preempting its parent. A preempted parent would run again
        # in the middle of about one timed block in ten.
        with suppress(OSError, AttributeError):
            policy = os.SCHED_BATCH if wanted.threads == 1 else os.SCHED_OTHER
            os.sched_setscheduler(0, policy, os.sched_param(0))
        if wanted.cores:
            for thread in Path("/proc/self/task").iterdir():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), wanted.cores)
    return wanted
