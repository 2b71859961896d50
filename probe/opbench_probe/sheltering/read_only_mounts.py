"""Forbids writes outside some folders by remounting the rest read-only in a new mount namespace.

This is the fallback for Linux kernels without Landlock. Most containers do not permit it.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Collection
from pathlib import Path

# Constants from <sched.h> and <sys/mount.h>.
_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 1 << 5, 1 << 12, 1 << 14, 1 << 18
# nosuid, nodev and noexec, which a remount must keep. `statvfs` reports them in the same bits.
_LOCKED_FLAGS = 0b1110


def restrict_writes(writable: Collection[str]) -> bool:
    """Permanently limit this thread, and all that it starts, to writing below `writable`.

    Return False if this process cannot create a mount namespace or remount in it.
    """
    if sys.platform != "linux":
        return False
    folders = [*filter(os.path.isdir, writable)]
    try:
        _take_own_mounts()
        _mount(None, "/", _RECURSIVE | _PRIVATE)  # Hide the following mounts from other processes.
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
    try:
        _call("unshare", _NEW_MOUNTS)
    except PermissionError:  # An unprivileged process needs a new user namespace too.
        _call("unshare", _NEW_MOUNTS | _NEW_USER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _mount_points() -> set[str]:
    def unescaped(text: bytes) -> bytes:
        return re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), text)

    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    return {os.fsdecode(unescaped(line.split()[4])) for line in lines}


def _make_read_only(point: str) -> None:
    try:
        flags = os.statvfs(point).f_flag
    except OSError:  # This process cannot reach the mount, so it cannot write to it either.
        return
    if not flags & os.ST_RDONLY:
        _mount(None, point, _BIND | _REMOUNT | _READ_ONLY | flags & _LOCKED_FLAGS)


def _mount(source: str | None, target: str, flags: int) -> None:
    paths = source and os.fsencode(source), os.fsencode(target)
    _call("mount", *paths, None, ctypes.c_ulong(flags), None)


def _call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
