"""Forks probes from an interpreter that has imported torch, and has run nothing."""

from __future__ import annotations

import os
import random
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from opbench_probe.base import lifeline
from opbench_probe.base.protocol import FORK_FILES
from opbench_probe.runtime.devices import is_in_a_bad_fork, started_back_ends


def is_safe() -> bool:
    """A fork has none of its parent's other threads, such as OpenMP's or a GPU driver's."""
    if sys.platform != "linux" or started_back_ends():
        return False
    # OpenBLAS ends its own threads before any fork. A driver may spoil forks without a thread.
    is_spoilt = reap(os.fork() or os._exit(is_in_a_bad_fork()))
    return not is_spoilt and _thread_count() == 1


@contextmanager
def watching_what_forks_would_share() -> Iterator[set[str]]:
    """Fill the set with what the block leaves that forks cannot each have for themselves.

    That is a file's or socket's place for reading, shared memory, and a temporary file or folder.
    """
    shared, temporary, before = set[str](), list[Any](), _open_to_all_forks()

    def noting(make: Callable[..., Any]) -> Callable[..., Any]:
        def made(*arguments: Any, **more: Any) -> Any:
            temporary.append(path := make(*arguments, **more))
            return path

        return made

    real = tempfile.mkdtemp, tempfile.mkstemp
    tempfile.mkdtemp, tempfile.mkstemp = noting(real[0]), noting(real[1])
    try:
        yield shared
    finally:
        tempfile.mkdtemp, tempfile.mkstemp = real
    paths = (os.fsdecode(made[1] if isinstance(made, tuple) else made) for made in temporary)
    shared |= {*filter(os.path.exists, paths), *(_open_to_all_forks() - before)}


def _open_to_all_forks() -> set[str]:
    found = {line for line in Path("/proc/self/maps").read_text().splitlines() if " rw-s " in line}
    for link in [*Path("/proc/self/fd").iterdir()]:
        with suppress(OSError):  # The listing's own has been closed.
            if link.lstat().st_mode & stat.S_IRUSR and not link.is_char_device():
                found.add(f"{link.name} {link.readlink()}")
    return found


def fork(folder: str, serve: Callable[[BinaryIO, BinaryIO], object]) -> int:
    """Start a probe that speaks through the files in the folder, and return its process id."""
    with ExitStack() as files:
        requests, held, replies, errors = (
            files.enter_context(Path(folder, name).open(mode)) for name, mode in FORK_FILES.items()
        )
        if pid := os.fork():
            with suppress(OSError):  # It does so too, and may have ended by now.
                os.setpgid(pid, pid)
            return pid
        try:
            os.setpgid(0, 0)
            lifeline.arm(held.fileno(), os.getpid())
            os.dup2(errors.fileno(), 2)
            _offset = bytearray(random.randrange(1024, 1 << 16))  # Shifts the cases' tensors.
            serve(requests, replies)  # type: ignore[arg-type]
        finally:
            os._exit(0)


def reap(pid: int) -> int:
    """Wait for a fork's end. Return its exit status, or the negated number of its signal."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _thread_count() -> int:
    return len([*Path("/proc/self/task").iterdir()])
