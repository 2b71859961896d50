"""Starts child processes that cannot outlive the current process."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

from opbench_probe.base import lifeline


class Child:
    """A child process in its own process group.

    The whole group ends when `kill` is called, or when the current process dies.
    """

    def __init__(self, command: Sequence[str], pass_fds: Sequence[int] = (), **options: Any):
        held, self._lifeline = os.pipe()
        try:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                command, start_new_session=True, pass_fds=[held, *pass_fds], **options
            )
            lifeline.arm(held, self.process.pid)
        except OSError:
            os.close(self._lifeline)
            raise
        finally:
            os.close(held)

    def send(self, number: int) -> None:
        """Send the signal with this number to the child's whole process group."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def kill(self) -> None:
        """Kill the process group and wait for the child to exit. Call this only once."""
        self.send(signal.SIGKILL)
        self.process.wait()
        os.close(self._lifeline)
