"""Kills a process group when the process that started it dies. No torch is imported here."""

from __future__ import annotations

import fcntl
import os
import signal


def arm(read_end: int, group: int) -> None:
    """Have Linux kill the process group when the pipe's write end closes, as when its owner dies.

    Unlike a parent-death signal, this also reaches grandchildren and does not depend on one thread
    of the parent. Unlike a watchdog thread, it works while the group hangs in native code.
    """
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(read_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
