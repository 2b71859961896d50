"""Forks probes from an interpreter: a process that has imported torch but run no operator."""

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
    """Say whether this process can fork probes that will work.

    It cannot if it has other threads, such as those of OpenMP or a GPU driver, since a fork would
    lack them.
    """
    if sys.platform != "linux" or started_back_ends():
        return False
    # Try a real fork. That makes OpenBLAS end its threads before they are counted, and it detects a
    # driver that breaks forks without having started a thread.
    pid = os.fork()
    if pid == 0:
        os._exit(1 if is_in_a_bad_fork() else 0)
    return reap(pid) == 0 and _thread_count() == 1


@contextmanager
def watching_what_forks_would_share() -> Iterator[set[str]]:
    """Detect resources that the `with` block creates and that later forks would have to share.

    After the block, the yielded set describes each file or socket that is open for reading, each
    shared memory mapping, and each temporary file or folder that the block left behind.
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
        with suppress(OSError):  # The descriptor used for this listing is closed by now.
            if link.lstat().st_mode & stat.S_IRUSR and not link.is_char_device():
                found.add(f"{link.name} {link.readlink()}")
    return found


def fork(folder: str, serve: Callable[[BinaryIO, BinaryIO], object]) -> int:
    """Fork a probe that communicates through the pipes in `folder`. Return its process id."""
    with ExitStack() as files:
        requests, held, replies, errors = (
            files.enter_context(Path(folder, name).open(mode)) for name, mode in FORK_FILES.items()
        )
        if pid := os.fork():
            with suppress(OSError):  # The child sets its group too, and may have exited by now.
                os.setpgid(pid, pid)
            return pid
        try:
            os.setpgid(0, 0)
            lifeline.arm(held.fileno(), os.getpid())
            os.dup2(errors.fileno(), 2)
            # Gives the tensors of each fork different addresses.
            _offset = bytearray(random.randrange(1024, 1 << 16))
            serve(requests, replies)  # type: ignore[arg-type]
        finally:
            os._exit(0)


def reap(pid: int) -> int:
    """Wait for a fork to end. Return its exit status, or minus the signal number."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _thread_count() -> int:
    return len([*Path("/proc/self/task").iterdir()])
