"""The threads and the cores that this process runs on."""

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
_of_the_case: tuple[int | None, list[int] | None] = None, None


def settle(threads: int, cores: list[int]) -> None:
    """Set the usual ones. A case that has its own keeps them."""
    global usual
    usual = Placement(threads, cores)
    use(*_of_the_case)


def use(threads: int | None = None, cores: list[int] | None = None) -> Placement:
    """Take these for a case, or with neither the usual ones."""
    global current, _of_the_case
    _of_the_case = threads, cores
    wanted = Placement(threads or usual.threads, cores or usual.cores)
    if torch.get_num_threads() != wanted.threads or current is None:  # A benchmark may set it.
        torch.set_num_threads(wanted.threads)
    if current != wanted:
        current = wanted
        # SCHED_BATCH keeps the probe from preempting its parent, which would then finish its turn
        # in the midst of one block in ten.
        with suppress(OSError, AttributeError):
            policy = os.SCHED_BATCH if wanted.threads == 1 else os.SCHED_OTHER
            os.sched_setscheduler(0, policy, os.sched_param(0))
        for thread in Path("/proc/self/task").iterdir() if wanted.cores else ():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), wanted.cores)
    return wanted
