"""Requests to an interpreter: to start, to import what its forks need, and to fork."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from opbench_probe.messages.wire import Message, Reply, Request


class _OfAnInterpreter(Request[Reply]):
    stage = "start"

    @property
    def time_limit(self) -> str | None:
        return None


@dataclass(frozen=True)
class Started(Message):
    libraries: str  # The folder of its torch's.
    pid: int
    forks: bool


@dataclass(frozen=True)
class Start(_OfAnInterpreter[Started]):
    pass


@dataclass(frozen=True)
class Fork(_OfAnInterpreter[int]):
    """Start a probe that speaks through the files in that folder. The reply is its process id."""

    folder: str


@dataclass(frozen=True)
class Reap(_OfAnInterpreter[int]):
    """The reply is the fork's exit status, or the negated number of its signal."""

    pid: int


@dataclass(frozen=True)
class FindLibraries(Request[list[str]]):
    """Name the installed packages with whose import that file begins."""

    file: str


class Preloaded(IntEnum):
    """What a process is fit for once it has imported ahead of a file."""

    FORKS = 1
    NEEDLESS = 2  # It has imported so little that the forks may as well do it.
    USED_ONCE = 3  # It has started a thread or a driver, so it can only serve as a probe itself.
    UNFIT = 4  # The file would not behave after it as it does alone.


@dataclass(frozen=True)
class Preload(Request[int]):
    """Import modules or built-in files, or run the imports at the top of a file.

    The reply is a `Preloaded`.
    """

    modules: Sequence[str] = ()
    top_of: str | None = None


@dataclass(frozen=True)
class Place(Request[None]):
    """Run on so many threads and on these cores from now on. With no cores, stay unpinned."""

    stage = "build"
    is_masked = False

    threads: int
    cores: list[int]
