"""One probe, as its parent sees it: asked over a pipe, watched, and killed when it must be."""

import contextlib
import json
import os
import re
import select
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from opbench_probe.protocol import MARK
from opbench_tasks.base.children import Child
from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.verdicts import Status
from opbench_tasks.measure.target import Target, launch_recipe
from opbench_tasks.measure.timing import Timing

_WATCH_S = 0.05
_START_TIMEOUT_S = 300  # Importing a CUDA build from a cold network disk takes minutes.
_LAST_WORDS_BYTES = 1500
# Python's fault handler repeats the signal, and adds our own frames and every extension module.
_NOISE = re.compile(
    r"opbench-probe-|<frozen|Extension modules:|\(most recent call first\)"
    r"|^Fatal Python error: (Segmentation|Aborted|Bus|Illegal|Floating)"
)


class ProbeFailure(Exception):
    """A request that got no value."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message.encode(errors="replace").decode())
        self.status = status


class Probe:
    """Launched at once, so that several can import torch side by side; `start` waits for it."""

    def __init__(self, target: Target, timing: Timing, code: Path, memory_limit_bytes: int) -> None:
        self._target, self._timing, self.limit_bytes = target, timing, memory_limit_bytes
        command, environment = launch_recipe(target, timing, code)
        self._stderr = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        try:
            self._child = Child(
                command,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                bufsize=0,
            )
        except OSError as error:
            raise WorkError(f"target {target.name!r} cannot be run: {error}") from error
        self._process = self._child.process
        self._watched = psutil.Process(self._process.pid)
        self._closed = self._paused = False

    def start(self, cores: list[int]) -> str:
        """Wait until the probe is ready, and return the folder of its torch's libraries."""
        try:
            threads = self._target.thread_count(self._timing)
            seat = {"threads": threads, "cores": cores}
            return str(self._ask(_START_TIMEOUT_S, "timeout_s", do="start", **seat))
        except ProbeFailure as failure:
            self.close()
            raise WorkError(
                f"no probe starts in target {self._target.name!r} ({self._target.interpreter()}), "
                f"which needs Python 3.9 and torch 1.10 or later: {failure}"
            ) from None

    def ask(self, do: str, **arguments: object) -> Any:
        """Call a method of `opbench_probe.server.Session`. A failure may close the probe."""
        if do != "block":  # Blocks are many, and one case's may share their output.
            self._stderr.truncate(0)
        # A survey reads gigabytes.
        is_long = arguments.get("mode", "eager") != "eager" or do == "survey"
        limit = "compile_timeout_s" if is_long else "timeout_s"
        return self._ask(getattr(self._timing, limit), limit, do=do, **arguments)

    def pause(self) -> None:
        """Stop all its threads until it is next asked."""
        if not self._closed:
            self._paused = True
            self._child.send(signal.SIGSTOP)

    @property
    def usable(self) -> bool:
        """Alive, and not so swollen by past cases that the next might be blamed for it."""
        alive = not self._closed and self._process.poll() is None
        return alive and self._resident_bytes() < 0.75 * self.limit_bytes

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._child.kill()
            for file in (self._process.stdin, self._process.stdout, self._stderr):
                assert file is not None
                file.close()

    def _ask(self, timeout_s: float, setting: str, **request: object) -> Any:
        assert self._process.stdin is not None
        if self._paused:
            self._paused = False
            self._child.send(signal.SIGCONT)
        try:
            with contextlib.suppress(BrokenPipeError):  # Reading finds out how it died.
                self._process.stdin.write(json.dumps(request).encode() + b"\n")
            reply = json.loads(self._read_reply(timeout_s, setting))
        except BaseException:
            self.close()
            raise
        if "status" in reply:
            raise ProbeFailure(Status(reply["status"]), reply["message"])
        return reply["value"]

    def _read_reply(self, timeout_s: float, setting: str) -> bytes:
        assert self._process.stdout is not None
        deadline, received = time.monotonic() + timeout_s, bytearray()
        while not (received.endswith(b"\n") and MARK in received):
            if select.select([self._process.stdout], [], [], _WATCH_S)[0]:
                chunk = self._process.stdout.read(1 << 16)
                received += chunk
                if chunk:
                    continue
                time.sleep(_WATCH_S)  # The pipe closes a moment before the process ends.
            if self._process.poll() is not None:
                raise ProbeFailure(Status.CRASHED, self._cause_of_death())
            if self._resident_bytes() > self.limit_bytes:
                limit = f"{self.limit_bytes >> 20} MB (timing.memory_limit_mb)"
                raise ProbeFailure(Status.CRASHED, f"out of memory: the probe went past {limit}")
            if time.monotonic() > deadline:
                why = f"no answer in {timeout_s:g} s (timing.{setting})"
                raise ProbeFailure(Status.TIMEOUT, why)
        return bytes(received.partition(MARK)[2])

    def _resident_bytes(self) -> int:
        try:
            return int(self._watched.memory_info().rss)
        except psutil.Error:
            return 0

    def _cause_of_death(self) -> str:
        code = self._process.returncode
        cause = f"exited with status {code}"
        if code < 0:
            cause = f"was ended by signal {-code} ({signal.strsignal(-code)})"
        if code == -signal.SIGKILL:
            cause += ", as happens when the system is out of memory"
        size = self._stderr.seek(0, os.SEEK_END)
        self._stderr.seek(max(0, size - 10 * _LAST_WORDS_BYTES))
        lines = self._stderr.read().decode(errors="replace").splitlines()
        words = "\n".join(line for line in lines if line.strip() and not _NOISE.search(line))
        words = re.sub(r'File "[^"]*/', 'File "', words)  # Each build has folders of its own.
        return f"the probe {cause}\n{words[-_LAST_WORDS_BYTES:]}".strip()
