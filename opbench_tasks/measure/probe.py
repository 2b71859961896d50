"""The parent's handle on a probe process: sends it requests, watches it, and kills it if needed."""

import contextlib
import os
import re
import select
import signal
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from opbench_probe.base.protocol import MARK
from opbench_probe.messages.forking import Start
from opbench_probe.messages.timing import TimeBlock
from opbench_probe.messages.wire import Refusal, Reply, Request, decode, encode
from opbench_tasks.base.secrets import masked, masked_within
from opbench_tasks.base.verdicts import Status
from opbench_tasks.measure.processes import Process
from opbench_tasks.measure.shortages import Shortage, shortage_in
from opbench_tasks.measure.stage_times import count_stage
from opbench_tasks.measure.timing import Timing

_WATCH_S = 0.05
_START_TIMEOUT_S = 300  # Importing a CUDA build from a cold network disk takes minutes.
_LAST_WORDS_BYTES = 1500
# Lines to drop from a crash report. Python's fault handler repeats the signal's name, and lists
# opbench's own frames and every extension module.
_NOISE = re.compile(
    r"opbench-probe-|<frozen|Extension modules:|\(most recent call first\)"
    r"|^Fatal Python error: (Segmentation|Aborted|Bus|Illegal|Floating)"
)


class ProbeFailure(Exception):
    """A request to a probe process failed, because of an error, a crash or a timeout."""

    def __init__(self, status: Status, message: str, shortage: Shortage | None = None) -> None:
        super().__init__(message.encode(errors="replace").decode())
        self.status, self.shortage = status, shortage


def failure_of(refusal: Refusal) -> ProbeFailure:
    shortage = shortage_in(refusal.message)
    return ProbeFailure(Status(refusal.status), masked(refusal.message), shortage)


class Stopped(BaseException):
    """Raised in a lane that is waiting for a probe, when the wave has been cancelled."""


class Probe:
    """A child process that builds and times cases on request."""

    def __init__(self, process: Process, timing: Timing, side: str) -> None:
        self.process, self.pid, self._timing, self.side = process, process.pid, timing, side
        self.limit_bytes: float = float("inf")
        self.stopped = threading.Event()
        self._watched = psutil.Process(process.pid)
        self._closed = self._paused = False
        self._death = ProbeFailure(Status.CRASHED, "the probe process has been closed")

    def ask(self, request: Request[Reply]) -> Reply:
        """Send a request and return the reply, or raise ProbeFailure.

        After a crash, a timeout or an excess of memory, the probe is closed.
        """
        [reply] = ask_each([(self, request)])
        if isinstance(reply, ProbeFailure):
            raise reply
        return reply

    def send(self, request: Request[Any]) -> None:
        if self._closed:
            raise self._death
        # Earlier error output is discarded, except before timed blocks, which are too frequent, and
        # before the start request, whose output has already begun.
        if not isinstance(request, TimeBlock | Start):
            self.process.errors.truncate(0)
        if self._paused:
            self._paused = False
            self.process.send(signal.SIGCONT)
        # Waiting for the reply will report how the probe died.
        with contextlib.suppress(BrokenPipeError):
            self.process.requests.write(encode(request))

    def check(self, request: Request[Any], spent_s: float) -> None:
        """Raise if there is no point in waiting any longer for the reply to `request`.

        That is so if the wave was cancelled, or if the probe has died or exceeded its memory or
        time limit.
        """
        if self.stopped.is_set():
            raise Stopped
        if self._closed or self.process.has_ended():
            self.close()
            raise self._death
        if self._resident_bytes() > self.limit_bytes:
            limit = f"{int(self.limit_bytes) >> 20} MB (timing.memory_limit_mb)"
            why = f"out of memory: the probe went past {limit}"
            raise ProbeFailure(Status.CRASHED, why, Shortage.PAST_ITS_LIMIT)
        setting = request.time_limit
        if spent_s > (timeout_s := getattr(self._timing, setting) if setting else _START_TIMEOUT_S):
            why = f"no answer in {timeout_s:g} s" + (f" (timing.{setting})" if setting else "")
            raise ProbeFailure(Status.TIMEOUT, why)

    def waited_s(self) -> float:
        """Return the total time that the process has waited for a core, or 0 if not on Linux."""
        with contextlib.suppress(OSError):
            return int(Path(f"/proc/{self.pid}/schedstat").read_bytes().split()[1]) / 1e9
        return 0

    def pause(self) -> None:
        """Suspend the process until the next request is sent to it."""
        if not self._closed:
            self._paused = True
            self.process.send(signal.SIGSTOP)

    @property
    def usable(self) -> bool:
        """Whether the process is alive and uses less than 75% of its memory limit.

        Above that, the next case might be blamed for memory that earlier cases have left behind.
        """
        alive = not self._closed and not self.process.has_ended()
        return alive and self._resident_bytes() < 0.75 * self.limit_bytes

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._death = self._cause_of_death(self.process.end())
            for file in self.process.requests, self.process.replies, self.process.errors:
                file.close()

    def _resident_bytes(self) -> int:
        """Return the process's resident memory, excluding file-backed pages.

        All probes share those pages, which come to hundreds of MB for a CUDA build of torch.
        """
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
        # Drop the folders, which differ between builds.
        words = re.sub(r'File "[^"]*/', 'File "', words)
        shortage = shortage_in(words[-_LAST_WORDS_BYTES:])
        if code == -signal.SIGKILL or (shortage and code < 0):
            shortage = Shortage.KILLED
        message = f"the probe {cause}\n{words[-_LAST_WORDS_BYTES:]}".strip()
        return ProbeFailure(Status.CRASHED, message, shortage)


class _Question:
    """A request that has been sent to a probe, and the part of the reply received so far."""

    def __init__(self, probe: Probe, request: Request[Any], is_crowded: bool) -> None:
        """Send the request.

        If `is_crowded`, other probes compete for the same cores, so time spent waiting for a core
        does not count towards the timeout.
        """
        self.probe, self._request, self._received = probe, request, bytearray()
        self._started_s = time.monotonic()
        self._waited_s = probe.waited_s() if is_crowded else None
        probe.send(request)

    def read(self) -> bool:
        """Read the available bytes of the reply. Return False if the pipe has closed."""
        self._received += (chunk := self.probe.process.replies.read(1 << 16))
        return bool(chunk)

    @property
    def is_answered(self) -> bool:
        return self._received.endswith(b"\n") and MARK in self._received

    def check(self) -> None:
        waited_s = 0 if self._waited_s is None else self.probe.waited_s() - self._waited_s
        self.probe.check(self._request, time.monotonic() - self._started_s - waited_s)

    def reply(self) -> Any:
        count_stage(self.probe.side, self._request.stage, self._started_s)
        reply = decode(bytes(self._received.partition(MARK)[2]))
        if isinstance(reply, Refusal):
            return failure_of(reply)
        return masked_within(reply) if self._request.is_masked else reply


def ask_each(asked: Sequence[tuple[Probe, Request[Reply]]]) -> list[Reply | ProbeFailure]:
    """Send each probe its request, wait for them all, and return each one's reply or failure."""
    replies: dict[Probe, Reply | ProbeFailure] = {}
    waiting: dict[int, _Question] = {}  # By the file descriptor of the reply pipe.
    pipes, check_at_s = select.poll(), time.monotonic() + _WATCH_S

    def end(pipe: int, reply: Reply | ProbeFailure) -> None:
        replies[waiting.pop(pipe).probe] = reply
        with contextlib.suppress(KeyError):
            pipes.unregister(pipe)

    try:
        for probe, request in asked:
            try:
                question = _Question(probe, request, is_crowded=len(asked) > 1)
            except ProbeFailure as failure:
                replies[probe] = failure
            else:
                waiting[pipe := probe.process.replies.fileno()] = question
                pipes.register(pipe, select.POLLIN)
        while waiting:
            ready = [pipe for pipe, _ in pipes.poll(_WATCH_S * 1e3)]
            for pipe in ready:
                if not waiting[pipe].read():  # The pipe closes just before the process ends.
                    pipes.unregister(pipe)
                elif waiting[pipe].is_answered:
                    end(pipe, waiting[pipe].reply())
            if time.monotonic() >= check_at_s:
                check_at_s = time.monotonic() + _WATCH_S
                for pipe in waiting.keys() - ready:
                    try:
                        waiting[pipe].check()
                    except ProbeFailure as failure:
                        waiting[pipe].probe.close()
                        end(pipe, failure)
    except BaseException:
        for probe in (probe for probe, _ in asked if probe not in replies):
            probe.close()
        raise
    return [replies[probe] for probe, _ in asked]
