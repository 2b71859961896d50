"""Uses macOS's sandbox to forbid writes outside some folders, even by native code or children."""

from __future__ import annotations

import ctypes
import json
import sys
from collections.abc import Collection


def restrict_writes(writable: Collection[str]) -> bool:
    """Permanently limit this process, and all that it starts, to writing below `writable`.

    Return False if the sandbox is not available.
    """
    if sys.platform != "darwin":
        return False
    places = " ".join(f"(subpath {json.dumps(path, ensure_ascii=False)})" for path in writable)
    profile = f"(version 1) (allow default) (deny file-write*) (allow file-write* {places})"
    no_flags, error = ctypes.c_uint64(0), ctypes.byref(ctypes.c_char_p())
    return not ctypes.CDLL(None).sandbox_init(profile.encode(), no_flags, error)
