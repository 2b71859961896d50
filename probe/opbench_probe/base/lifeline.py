"""Ends a process group with the process that started it. No torch is imported here."""

from __future__ import annotations

import fcntl
import os
import signal


def arm(read_end: int, group: int) -> None:
    """Have Linux kill the group when the pipe's other end closes, however its holder died.

    Unlike a parent-death signal, that reaches grandchildren and is tied to no thread; unlike a
    watchdog thread, it works while the group hangs in native code.
    """
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(read_end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
