"""Requests to an interpreter, the process that imports torch once and then forks probes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from opbench_probe.messages.wire import Message, Reply, Request


class _InterpreterRequest(Request[Reply]):
    stage = "start"

    @property
    def time_limit(self) -> str | None:
        return None


@dataclass(frozen=True)
class Started(Message):
    libraries: str  # The folder of torch's shared libraries.
    pid: int
    forks: bool


@dataclass(frozen=True)
class Start(_InterpreterRequest[Started]):
    pass


@dataclass(frozen=True)
class Fork(_InterpreterRequest[int]):
    """Fork a probe that communicates through the pipes in `folder`. The reply is its process id."""

    folder: str


@dataclass(frozen=True)
class Reap(_InterpreterRequest[int]):
    """Wait for a forked probe to end. The reply is its exit status, or minus the signal number."""

    pid: int


@dataclass(frozen=True)
class FindLibraries(Request[list[str]]):
    """Ask which installed packages the benchmark file imports before it does anything else."""

    file: str


class Preloaded(IntEnum):
    """How an interpreter can be used after it has imported a benchmark file's libraries."""

    FORKS = 1  # It can fork probes.
    NEEDLESS = 2  # The imports were so quick that each fork may as well do them itself.
    USED_ONCE = 3  # It cannot fork safely, as after starting a thread, but can be a probe itself.
    UNFIT = 4  # It is unusable: the file would behave differently after these imports.


@dataclass(frozen=True)
class Preload(Request[int]):
    """Have an interpreter import ahead of time what each of its forks would import.

    `modules` names modules or built-in benchmark files. `top_of` names a file whose leading imports
    are run. The reply is a `Preloaded`.
    """

    modules: Sequence[str] = ()
    top_of: str | None = None


@dataclass(frozen=True)
class Place(Request[None]):
    """Set the probe's default thread count and CPU cores. With no cores, it is not pinned."""

    stage = "build"
    is_masked = False

    threads: int
    cores: list[int]
