"""The two kinds of process that can serve as a probe: newly launched, or forked."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Protocol

import psutil

from opbench_probe.base.protocol import FORK_FILES
from opbench_tasks.base.children import Child


class Process(Protocol):
    pid: int
    requests: IO[bytes]
    replies: IO[bytes]
    errors: IO[bytes]

    def has_ended(self) -> bool: ...

    def send(self, number: int) -> None:
        """Send the signal with this number to the process and its children."""

    def end(self) -> int:
        """Kill the process and its children.

        Return its exit status, or minus the number of the signal that ended it.
        """


class Launched:
    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self.errors: IO[bytes] = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.errors}
        self._child = Child(command, (), env=environment, bufsize=0, **pipes)
        process = self._child.process
        assert process.stdin and process.stdout
        self.pid, self.requests, self.replies = process.pid, process.stdin, process.stdout

    def has_ended(self) -> bool:
        return self._child.process.poll() is not None

    def send(self, number: int) -> None:
        self._child.send(number)

    def end(self) -> int:
        self._child.kill()
        return self._child.process.returncode


class Forked:
    """A process forked by an interpreter.

    It communicates through named pipes, because a wrapper script around Python may not pass on
    extra file descriptors.
    """

    def __init__(self, home: Path, fork: Callable[[str], int], reap: Callable[[int], int]) -> None:
        self._reap = reap
        with tempfile.TemporaryDirectory(dir=home) as folder, contextlib.ExitStack() as kept:
            requests, lifeline, replies, errors = (Path(folder, name) for name in FORK_FILES)
            self.requests = kept.enter_context(_named_pipe(requests, "wb"))
            self._lifeline = kept.enter_context(_named_pipe(lifeline, "wb"))
            self.replies = kept.enter_context(_named_pipe(replies, "rb"))
            self.errors: IO[bytes] = kept.enter_context(errors.open("a+b", buffering=0))
            self.pid = fork(folder)
            kept.pop_all()

    def has_ended(self) -> bool:
        try:
            return bool(psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return True

    def send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def end(self) -> int:
        self.send(signal.SIGKILL)
        self._lifeline.close()
        return self._reap(self.pid)


def _named_pipe(path: Path, mode: str) -> IO[bytes]:
    os.mkfifo(path)
    # While both ends are open here, opening one end does not block.
    with path.open("r+b", buffering=0):
        return path.open(mode, buffering=0)
