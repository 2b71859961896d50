"""Child processes that cannot outlive this one."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

from opbench_probe.base import lifeline


class Child:
    """A process in a group of its own, which ends with `kill` or with this process."""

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
        """Signal the whole group."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def kill(self) -> None:
        """End the group and wait for its leader. Call it once."""
        self.send(signal.SIGKILL)
        self.process.wait()
        os.close(self._lifeline)
