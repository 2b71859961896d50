"""Has Linux refuse writes outside some folders, by giving this process read-only mounts of its own.

It serves kernels without Landlock. Most containers forbid it.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

# The numbers of <sched.h> and <sys/mount.h>.
_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 1 << 5, 1 << 12, 1 << 14, 1 << 18
_LOCKED_FLAGS = 0b1110  # A remount must repeat nosuid, nodev and noexec, which statvfs shares.


def restrict_writes(writable: Collection[str]) -> bool:
    """Restrict this thread and all that it starts, for good. Return whether the kernel could."""
    if sys.platform != "linux":
        return False
    folders = [*filter(os.path.isdir, writable)]
    try:
        _take_own_mounts()
        _mount(None, "/", _RECURSIVE | _PRIVATE)  # No other process is to see what follows.
        for folder in folders:
            _mount(folder, folder, _BIND | _RECURSIVE)
        for point in _mount_points():
            if not any(Path(point).is_relative_to(folder) for folder in folders):
                _make_read_only(point)
    except OSError:
        return False
    return True


def _take_own_mounts() -> None:
    user, group = os.geteuid(), os.getegid()
    with suppress(PermissionError):
        return _call("unshare", _NEW_MOUNTS)
    _call("unshare", _NEW_MOUNTS | _NEW_USER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return None


def _mount_points() -> set[str]:
    def unescaped(text: bytes) -> bytes:
        return re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), text)

    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    return {os.fsdecode(unescaped(line.split()[4])) for line in lines}


def _make_read_only(point: str) -> None:
    try:
        flags = os.statvfs(point).f_flag
    except OSError:  # What this process cannot reach, it cannot write to.
        return
    if not flags & os.ST_RDONLY:
        _mount(None, point, _BIND | _REMOUNT | _READ_ONLY | flags & _LOCKED_FLAGS)


def _mount(source: str | None, target: str, flags: int) -> None:
    paths = source and os.fsencode(source), os.fsencode(target)
    _call("mount", *paths, None, ctypes.c_ulong(flags), None)


def _call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
