"""Redirects imports to the copied code when the target is a kept copy of an earlier build.

The copy's `sys.path` already handles most imports. This module handles the rest: the folder of a
benchmark file, folders that the file adds to `sys.path`, and libraries that it loads by path.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from importlib import machinery
from pathlib import Path
from types import ModuleType
from typing import Any

from opbench_probe.base.protocol import KEPT_FILES

_FILES = Path(sys.prefix, KEPT_FILES)


def redirect() -> None:
    """Install the import and `dlopen` hooks, if this interpreter belongs to a kept copy."""
    if not _FILES.is_dir():
        return
    plain, dlopen = sys.path_hooks[-1], vars(ctypes)["_dlopen"]

    def hook(folder: str) -> Any:
        if not _copy_of(folder):
            raise ImportError(f"the kept copy of the build has no files from {folder}")
        return finder_for(folder, plain)

    def open_library(name: Any, *arguments: object) -> object:
        is_path = isinstance(name, (str, Path)) and os.sep in str(name)
        copy = is_path and (_copy_of(name) or _copy_of(os.path.realpath(name)))
        return dlopen(copy or name, *arguments)

    # Otherwise every probe would recompile the files that have no bytecode in the copy.
    sys.dont_write_bytecode = False
    sys.path_hooks.insert(0, hook)
    sys.path_importer_cache.clear()
    vars(ctypes)["_dlopen"] = open_library


def finder_for(folder: str, make: Callable[[str], Any]) -> Any:
    """Return an import finder for the folder that prefers the kept copy of its files, if any.

    `make` creates an ordinary finder for a folder.
    """
    if not (copy := _copy_of(folder)):
        return make(folder)
    return _KeptFirst(copy, make(copy), make(folder) if Path(folder).is_dir() else None)


def places_of(spec: machinery.ModuleSpec | None) -> list[Path]:
    """Return a package's folders, or a module's file."""
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [Path(os.path.normpath(place)) for place in places if place]


class _KeptFirst(machinery.FileFinder):
    def __init__(self, copy: str, kept: Any, present: Any) -> None:
        super().__init__(copy)
        self._kept, self._present = kept, present

    def find_spec(
        self, fullname: str, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        spec: machinery.ModuleSpec | None = self._kept.find_spec(fullname, target)
        if any(map(_is_kept, places_of(spec))):
            return spec
        return self._present.find_spec(fullname, target) if self._present else None

    def invalidate_caches(self) -> None:
        if self._present:
            self._present.invalidate_caches()


def _copy_of(path: str | Path) -> str | None:
    copy = Path(f"{_FILES}{os.path.abspath(path)}")  # noqa: PTH100 - It must drop each "..".
    return str(copy) if copy.exists() and _is_kept(copy) else None


def _is_kept(copy: Path) -> bool:
    """Say whether a path in the kept copy was really copied, and is not a link to the original."""
    return copy.resolve() == _FILES.resolve() / copy.relative_to(_FILES)
