"""Temporary files and folders that are cleaned up even if their process is killed.

Each is locked while it is in use, so a later process can recognise and remove the abandoned ones.
"""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_SUFFIX = ".opbench-scratch"
_YOUNG_S = 60  # An empty path younger than this may have just been created, and not be locked yet.


@contextmanager
def scratch_folder(kind: str) -> Iterator[Path]:
    """Yield a new temporary folder, after removing any that killed processes have left behind."""
    remove_abandoned(Path(tempfile.gettempdir()).glob(f"opbench-*{_SUFFIX}"))
    with (
        tempfile.TemporaryDirectory(_SUFFIX, f"opbench-{kind}-") as folder,
        in_use(Path(folder)),
    ):
        yield Path(folder)


@contextmanager
def in_use(path: Path) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        # On a file system without locks, `remove_abandoned` removes nothing.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


def remove_abandoned(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # The path is in use, is gone, or belongs to another user.
            status, is_folder = path.lstat(), path.is_dir()
            is_filled = any(path.iterdir()) if is_folder else status.st_size
            if is_filled or time.time() - status.st_mtime > _YOUNG_S:
                _require_unused(path)
                if is_folder:
                    shutil.rmtree(path)
                else:
                    path.unlink()


def _require_unused(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        os.close(descriptor)
