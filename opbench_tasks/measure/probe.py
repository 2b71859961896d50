"""One probe, as its parent sees it: asked over a pipe, watched, and killed when it must be."""

import contextlib
import json
import os
import re
import select
import signal
import threading
import time
from collections.abc import Collection
from typing import Any

import psutil

from opbench_probe.protocol import MARK
from opbench_tasks.base.secrets import masked, masked_within
from opbench_tasks.base.verdicts import Status
from opbench_tasks.measure.processes import Process
from opbench_tasks.measure.secret_names import Config, Naming, masked_configs, masked_naming
from opbench_tasks.measure.shortages import Shortage, shortage_in
from opbench_tasks.measure.timing import Timing

_WATCH_S = 0.05
_START_TIMEOUT_S = 300  # Importing a CUDA build from a cold network disk takes minutes.
_OF_INTERPRETERS = ("start", "preload", "fork", "reap")
# Times between which nothing may dawdle; paths and digests.
_WITHOUT_TEXT = ("block", "survey", "loaded_code")
_LAST_WORDS_BYTES = 1500
# Python's fault handler repeats the signal, and adds our own frames and every extension module.
_NOISE = re.compile(
    r"opbench-probe-|<frozen|Extension modules:|\(most recent call first\)"
    r"|^Fatal Python error: (Segmentation|Aborted|Bus|Illegal|Floating)"
)


class ProbeFailure(Exception):
    """A request that got no value."""

    def __init__(self, status: Status, message: str, shortage: Shortage | None = None) -> None:
        super().__init__(message.encode(errors="replace").decode())
        self.status, self.shortage = status, shortage


class Stopped(BaseException):
    """The wave has been given up, so the lane that waits for this probe is to end."""


class Probe:
    def __init__(self, process: Process, timing: Timing) -> None:
        self.process, self.pid, self._timing = process, process.pid, timing
        self.limit_bytes: float = float("inf")
        self.stopped = threading.Event()
        self._watched = psutil.Process(process.pid)
        self._replies = select.poll()
        self._replies.register(process.replies, select.POLLIN)
        self._closed = self._paused = False
        self._death = ProbeFailure(Status.CRASHED, "the probe has been ended")

    def ask(self, do: str, **arguments: object) -> Any:
        """Call a method of `opbench_probe.server.Session`. A failure may close the probe."""
        value = self._ask(do, **arguments)
        if do == "load":
            return masked_configs(value)
        return value if do in _WITHOUT_TEXT else masked_within(value)

    def name_cases(self, config: Config, operators: Collection[str], **arguments: object) -> Naming:
        """Ask for the names of a config's cases. Only the config tells how to mask them."""
        where = {"file": config["file"], "config_id": config["config_id"]}
        return masked_naming(self._ask("name_cases", **where, **arguments), config, operators)

    def _ask(self, do: str, **arguments: object) -> Any:
        if self._closed:
            raise self._death
        if do not in ("block", "start"):  # Blocks are many, and one case's may share their output.
            self.process.errors.truncate(0)
        # A survey reads gigabytes.
        is_long = arguments.get("mode", "eager") != "eager" or do == "survey"
        limit = "compile_timeout_s" if is_long else "timeout_s"
        timeout_s = _START_TIMEOUT_S if do in _OF_INTERPRETERS else getattr(self._timing, limit)
        if self._paused:
            self._paused = False
            self.process.send(signal.SIGCONT)
        try:
            with contextlib.suppress(BrokenPipeError):  # Reading finds out how it died.
                self.process.requests.write(json.dumps({"do": do, **arguments}).encode() + b"\n")
            reply = json.loads(self._read_reply(timeout_s, limit))
        except BaseException:
            self.close()
            raise
        if "status" in reply:
            message = reply["message"]
            raise ProbeFailure(Status(reply["status"]), masked(message), shortage_in(message))
        return reply["value"]

    def pause(self) -> None:
        """Stop all its threads until it is next asked."""
        if not self._closed:
            self._paused = True
            self.process.send(signal.SIGSTOP)

    @property
    def usable(self) -> bool:
        """Alive, and not so swollen by past cases that the next might be blamed for it."""
        alive = not self._closed and not self.process.has_ended()
        return alive and self._resident_bytes() < 0.75 * self.limit_bytes

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._death = self._cause_of_death(self.process.end())
            for file in self.process.requests, self.process.replies, self.process.errors:
                file.close()

    def _read_reply(self, timeout_s: float, setting: str) -> bytes:
        deadline, received = time.monotonic() + timeout_s, bytearray()
        while not (received.endswith(b"\n") and MARK in received):
            if self.stopped.is_set():
                raise Stopped
            if self._replies.poll(_WATCH_S * 1e3):
                chunk = self.process.replies.read(1 << 16)
                received += chunk
                if chunk:
                    continue
                time.sleep(_WATCH_S)  # The pipe closes a moment before the process ends.
            if self.process.has_ended():
                self.close()
                raise self._death
            if self._resident_bytes() > self.limit_bytes:
                limit = f"{int(self.limit_bytes) >> 20} MB (timing.memory_limit_mb)"
                why = f"out of memory: the probe went past {limit}"
                raise ProbeFailure(Status.CRASHED, why, Shortage.PAST_ITS_LIMIT)
            if time.monotonic() > deadline:
                why = f"no answer in {timeout_s:g} s (timing.{setting})"
                raise ProbeFailure(Status.TIMEOUT, why)
        return bytes(received.partition(MARK)[2])

    def _resident_bytes(self) -> int:
        """Less the pages of files, which all probes share. A CUDA build maps hundreds of MB."""
        try:
            held = self._watched.memory_info()
            return int(held.rss - getattr(held, "shared", 0))
        except psutil.Error:
            return 0

    def _cause_of_death(self, code: int) -> ProbeFailure:
        cause = f"exited with status {code}"
        if code < 0:
            cause = f"was ended by signal {-code} ({signal.strsignal(-code)})"
        if code == -signal.SIGKILL:
            cause += ", as happens when the system is out of memory"
        size = self.process.errors.seek(0, os.SEEK_END)
        self.process.errors.seek(max(0, size - 10 * _LAST_WORDS_BYTES))
        lines = masked(self.process.errors.read().decode(errors="replace")).splitlines()
        words = "\n".join(line for line in lines if line.strip() and not _NOISE.search(line))
        words = re.sub(r'File "[^"]*/', 'File "', words)  # Each build has folders of its own.
        shortage = shortage_in(words[-_LAST_WORDS_BYTES:])
        if code == -signal.SIGKILL or (shortage and code < 0):
            shortage = Shortage.KILLED
        message = f"the probe {cause}\n{words[-_LAST_WORDS_BYTES:]}".strip()
        return ProbeFailure(Status.CRASHED, message, shortage)
