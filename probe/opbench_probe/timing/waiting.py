"""How long this process was ready to run while other work had its cores. Only Linux tells."""

from __future__ import annotations

import functools
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


def own_wait_ns() -> int:
    """A clock of this thread's waits, less the time that the process's other threads have run."""
    if (descriptor := _statistics(os.getpid())) is None:
        return 0
    waited_ns = int(os.pread(descriptor, 128, 0).split()[1])
    return waited_ns - (time.process_time_ns() - time.thread_time_ns())


class Threads(NamedTuple):
    """Two clocks of the process's threads, added up."""

    waited_ns: int
    others_active_ns: int  # All but the main one, while they ran or waited.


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
