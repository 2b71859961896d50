"""Uses Linux's Landlock to forbid writes outside some folders, even by native code or children."""

from __future__ import annotations

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Collection
from contextlib import suppress

# Constants from <linux/landlock.h> and <linux/prctl.h>.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_FOR_VERSION, _PATH_BENEATH, _SET_NO_NEW_PRIVS = 1, 1, 38
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
_CHANGE_ENTRIES = sum(1 << bit for bit in range(4, 14))  # Remove, make, and move between folders.

# Landlock 1 is too old: it forbids all moves between folders, which compilers use to fill their
# caches.
_OLDEST_VERSION, _VERSION_WITH_TRUNCATE = 2, 3


def restrict_writes(writable: Collection[str]) -> bool:
    """Permanently limit this thread, and all that it starts, to writing below `writable`.

    Return False if Landlock is not available.
    """
    if sys.platform != "linux":
        return False
    try:
        version = _call(_CREATE_RULESET, None, 0, _ASK_FOR_VERSION)
        if version >= _OLDEST_VERSION:
            truncate = _TRUNCATE if version >= _VERSION_WITH_TRUNCATE else 0
            _restrict(writable, _WRITE_FILE | truncate)
    except OSError:  # The kernel lacks Landlock, or a container forbids its system calls.
        return False
    return version >= _OLDEST_VERSION


def _restrict(writable: Collection[str], file_rights: int) -> None:
    folder_rights = file_rights | _CHANGE_ENTRIES
    handled = struct.pack("=Q", folder_rights)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    try:
        for path in writable:
            with suppress(OSError):  # The path is missing, or is a pipe, which needs no rule.
                descriptor = os.open(path, os.O_PATH)
                try:
                    is_folder = stat.S_ISDIR(os.fstat(descriptor).st_mode)
                    rights = folder_rights if is_folder else file_rights
                    _call(
                        _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0
                    )
                finally:
                    os.close(descriptor)
        ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
        _call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _call(*arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = ctypes.CDLL(None, use_errno=True).syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
