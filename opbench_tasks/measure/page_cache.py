"""Drops torch's libraries from the page cache, so that new interpreters read them afresh.

All processes of an installation share one copy of its code, and that copy's place in physical
memory can make every small call 4% slower. A fresh copy for each generation of interpreters turns
this lasting bias into noise.
"""

import contextlib
import os
import sys
from collections.abc import Collection
from pathlib import Path

_ON_EVERY_CALL = ("libtorch_cpu.so", "libtorch_python.so", "libc10.so")


def forget_libraries(folders: Collection[str]) -> None:
    """Ask Linux to drop torch's main libraries in these folders from the page cache.

    Linux ignores the request for pages that a process has mapped, and for files on tmpfs.
    """
    if sys.platform != "linux":
        return
    for name in _ON_EVERY_CALL:
        with contextlib.suppress(OSError):
            paths = [Path(folder, name) for folder in folders]
            # Both builds use the same file, so any bias affects them equally.
            if all(path.samefile(paths[0]) for path in paths):
                continue
            for path in paths:
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
