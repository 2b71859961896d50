"""Has torch's code read afresh for the next generation of interpreters.

All processes of an installation share one copy of its code, and where that lies in physical memory
can make every small call 4% slower. A copy per generation turns that lasting bias into noise.
"""

import contextlib
import os
import sys
from collections.abc import Collection
from pathlib import Path

_ON_EVERY_CALL = ("libtorch_cpu.so", "libtorch_python.so", "libc10.so")


def forget_libraries(folders: Collection[str]) -> None:
    """Ask Linux to drop them. It keeps the pages that a process maps, and those of tmpfs."""
    for name in _ON_EVERY_CALL if sys.platform == "linux" else ():
        with contextlib.suppress(OSError):
            paths = [Path(folder, name) for folder in folders]
            if all(path.samefile(paths[0]) for path in paths):  # The sides share its luck.
                continue
            for path in paths:
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
