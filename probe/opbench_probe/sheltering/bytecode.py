"""Caches bytecode for source folders that are read-only, so that probes need not recompile it."""

from __future__ import annotations

import os
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from typing import Any


def divert(folder: str, may_write: Callable[[str], bool]) -> None:
    """Write .pyc files below `folder` wherever `may_write` forbids their usual path.

    Unlike with `sys.pycache_prefix`, .pyc files that already exist beside the source are still
    used.
    """
    loader: Any = SourceFileLoader
    read, write = loader.get_data, loader.set_data

    def diverted(path: str) -> str:
        return folder + os.path.abspath(path)

    def get_data(self: object, path: str) -> Any:
        is_diverted = str(path).endswith(".pyc") and os.path.exists(diverted(path))
        return read(self, diverted(path) if is_diverted else path)

    def set_data(self: object, path: str, *arguments: object, **options: object) -> None:
        write(self, path if may_write(path) else diverted(path), *arguments, **options)

    loader.get_data, loader.set_data = get_data, set_data
