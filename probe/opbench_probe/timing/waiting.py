"""Measures how long this process waited for a core that other processes were using (Linux only)."""

from __future__ import annotations

import functools
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


def own_wait_ns() -> int:
    """Return the main thread's total wait for a core, less the CPU time of the other threads.

    The difference between two readings is the wait that other processes caused. Without Linux's
    scheduler statistics, the result is always 0.
    """
    if (descriptor := _statistics(os.getpid())) is None:
        return 0
    waited_ns = int(os.pread(descriptor, 128, 0).split()[1])
    return waited_ns - (time.process_time_ns() - time.thread_time_ns())


class Threads(NamedTuple):
    """The scheduler's statistics, summed over the threads of this process."""

    waited_ns: int
    others_active_ns: int  # Time that threads other than the main one ran or waited for a core.


def threads_clocks() -> Threads:
    waited_ns = others_active_ns = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # The thread has ended.
            ran, waited, _ = map(int, file.read_bytes().split())
            waited_ns += waited
            others_active_ns += ran + waited if int(file.parent.name) != os.getpid() else 0
    return Threads(waited_ns, others_active_ns)


@functools.cache
def _statistics(pid: int) -> int | None:
    with suppress(OSError):
        return os.open(f"/proc/{pid}/schedstat", os.O_RDONLY)
    return None
