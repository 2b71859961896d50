"""Redirects a script's writes to absolute paths into the scratch copy, and its later reads too.

An audit hook cannot change a path, so Python's file functions are wrapped instead. If a function is
not wrapped here, the user's files are still safe: the guard refuses the write.
"""

from __future__ import annotations

import functools
import os
import pathlib
import shutil
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from opbench_probe.base.patching import after_import
from opbench_probe.sheltering.guard import OPEN_FILES, WRITING, Guard
from opbench_probe.sheltering.scratch_copy import ScratchCopy, entries_of

# Takes an absolute path and the call's mode or flags. Returns the path to use instead, or None to
# leave the path as it is.
_Locate = Callable[[str, Any], "str | None"]

_PATH_KEYWORDS = "file", "path", "database", "src", "dst"
_FOLDER_KEYWORDS = "dir_fd", "src_dir_fd", "dst_dir_fd"
_COMPILER_CACHES = "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR"


class Diversion:
    def __init__(self, copy: ScratchCopy, guard: Guard, caches: str) -> None:
        """`caches` is the folder for compiler caches that a script moves. Later probes reuse it."""
        self._copy, self._guard, self._caches = copy, guard, caches
        self._places: dict[str, str] = {}  # Maps each redirected path to its replacement.
        # The base names of the redirected paths. A path that contains none of them is not
        # redirected, which saves resolving its links.
        self._names: set[str] = set()
        self._changed_folders: set[str] = set()  # The folders that contain a redirected path.

    def install(self) -> None:
        """Wrap the file functions of this process and its future forks. This cannot be undone."""
        locators: dict[str, tuple[_Locate | None, ...]] = {
            "open": (self._for_opening,),
            "access chdir readlink statvfs getxattr listxattr": (self.for_reading,),
            "stat": (self._for_status,),
            "lstat": (self._for_link_status,),
            "listdir scandir": (self._for_listing,),
            "mkdir truncate chmod chown utime chflags setxattr": (self._for_writing,),
            "remove unlink rmdir": (self._for_entry,),
            "rename replace": (self._for_entry, self._for_entry),
            "link": (self._for_writing, self._for_entry),
            "symlink": (None, self._for_entry),
        }
        wrappers = [
            self._wrap(getattr(os, name), *locate)
            for names, locate in locators.items()
            for name in names.split()
            if hasattr(os, name)
        ]
        wrappers += self._wrap(open, self._for_opening), self._wrap(shutil.rmtree, self._for_entry)
        _replace_originals(wrappers)
        if sys.version_info < (3, 10):  # There, `Path.resolve` calls `readlink` and not `lstat`.
            readlink = self._wrap(os.readlink, self._for_link_status)
            vars(pathlib)["_NormalAccessor"].readlink = readlink
        # These functions pass a path to native code, or use a saved reference to the original
        # `open`.
        self._wrap_later("torch.serialization", "_open_zipfile_writer", self._for_writing)
        self._wrap_later("numpy.lib._datasource", "open", self._for_opening)
        self._wrap_later("sqlite3", "connect", self._for_database)
        self._watch_variables()

    def forget(self) -> None:
        self._places.clear()
        self._names.clear()
        self._changed_folders.clear()

    def for_reading(self, path: str, _: object = None) -> str | None:
        """Return the replacement of a path if the script changed it or a folder above it."""
        if self._names.isdisjoint(path.split(os.sep)) or path.startswith(self._copy.root):
            return None
        return self._look_up(path) or self._look_up(_entry_at(path))

    def _look_up(self, path: str) -> str | None:
        above = path
        while above.strip(os.sep):
            if above in self._places:
                self._copy.before_reading(place := self._places[above] + path[len(above) :])
                return place
            above = os.path.dirname(above)
        return None

    def _for_opening(self, path: str, mode: int | str | None) -> str | None:
        is_writing = mode & WRITING if isinstance(mode, int) else set(mode or "") & set("wax+")
        return self._for_writing(path) if is_writing else self.for_reading(path)

    def _for_status(self, path: str, follow_symlinks: bool | None) -> str | None:
        return self._for_link_status(path) if follow_symlinks is False else self.for_reading(path)

    def _for_link_status(self, path: str, _: object = None) -> str | None:
        """Return the path for `lstat`, which must not see that a stand-in is a symbolic link.

        Otherwise `Path.resolve` would follow the link out of the scratch copy.
        """
        place = self.for_reading(path)
        return self._copy.linked_from(place or path) or place

    def _for_listing(self, path: str, _: object) -> str | None:
        if (place := self.for_reading(path)) or not self._changed_folders:
            return place
        real = os.path.realpath(path)
        return self._copy.root + real if real in self._changed_folders else None

    def _for_writing(self, path: str, _: object = None) -> str | None:
        real = os.path.realpath(path)
        # These calls do not replace an existing folder. Such a folder is not remembered as
        # redirected, so its files are still read from their original place.
        return self.for_reading(path) or self._divert(path, real, not os.path.isdir(real))

    def _for_entry(self, path: str, _: object) -> str | None:
        """Return the path for a call that creates or removes a directory entry.

        If the entry is a symbolic link, the link itself is redirected, and not its target.
        """
        return self.for_reading(path) or self._divert(path, _entry_at(path))

    def _for_database(self, path: str, _: object) -> str | None:
        return None if ":" in path else self._for_writing(path)  # Skip `:memory:` and URIs.

    def _divert(self, path: str, real: str, remember: bool = True) -> str | None:
        if path.startswith((self._copy.root, *OPEN_FILES)) or self._guard.allows(real):
            return None
        place = self._look_up(real) or self._copy.root + real
        self._copy.before_writing(os.path.dirname(place))
        if remember:
            self._remember(place, path, real)
        return place

    def _remember(self, place: str, path: str, real: str) -> None:
        self._places[path] = self._places[real] = place
        self._names.update(map(os.path.basename, (path, real)))
        self._changed_folders.add(os.path.dirname(real))

    def _watch_variables(self) -> None:
        """When a script points a compiler's cache variable at a folder, store a writable one.

        The compiler is another process, whose writes the wrapped functions cannot redirect.
        """
        environment: Any = type(os.environ)
        assign = environment.__setitem__

        def assign_writable(variables: object, name: Any, value: Any) -> None:
            is_a_cache = name in _COMPILER_CACHES and value and isinstance(value, str)
            assign(variables, name, self._cache_for(value) if is_a_cache else value)

        environment.__setitem__ = assign_writable

    def _cache_for(self, folder: str) -> str:
        # Reads are redirected only for an empty folder: the script may want to read existing files.
        holds_nothing = not entries_of(folder)
        with self._guard.paused():
            path, real = os.path.abspath(folder), os.path.realpath(folder)
            if path.startswith(self._copy.root) or self._guard.allows(real):
                return folder
            os.makedirs(cache := self._caches + path, exist_ok=True)
            if holds_nothing:
                self._remember(cache, path, real)
            return cache

    def _wrap_later(self, module: str, name: str, locate: _Locate) -> None:
        def patch(loaded: ModuleType) -> None:
            if hasattr(loaded, name):
                setattr(loaded, name, self._wrap(getattr(loaded, name), locate))

        after_import(module, patch)

    def _wrap(self, function: Callable[..., Any], *locators: _Locate | None) -> _Wrapper:
        """Wrap a file function so that the nth locator can replace its nth argument, a path."""

        def call(*given: Any, **options: Any) -> Any:
            arguments = [*given, *(options.pop(name) for name in _PATH_KEYWORDS if name in options)]
            if all(options.get(name) is None for name in _FOLDER_KEYWORDS):
                named = options.get("mode", options.get("flags", options.get("follow_symlinks")))
                mode = arguments[1] if len(arguments) > 1 else named
                for index, (file, locate) in enumerate(zip(arguments, locators)):
                    arguments[index] = self._locate(file, locate, mode) if locate else file
            return function(*arguments, **options)

        wrapper = _Wrapper(call)
        functools.update_wrapper(wrapper, function)
        return wrapper

    def _locate(self, file: Any, locate: _Locate, mode: object) -> Any:
        if not isinstance(file, (str, bytes, os.PathLike)) or not (name := os.fspath(file)):
            return file
        with self._guard.paused() as was_paused:
            place = None if was_paused else locate(os.path.abspath(os.fsdecode(name)), mode)
        if place is None:
            return file
        return os.fsencode(place) if isinstance(name, bytes) else place


class _Wrapper(functools.partial):  # type: ignore[type-arg]
    """A wrapped file function that behaves like a built-in function.

    It does not become a bound method when it is stored in a class, and it is pickled by name.
    """

    def __get__(self, *_: object) -> _Wrapper:
        return self

    def __reduce__(self) -> Any:
        return vars(self)["__name__"]


def _entry_at(path: str) -> str:
    """Resolve the symbolic links in a path's folders, but not in its last component."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _replace_originals(wrappers: list[_Wrapper]) -> None:
    """Replace each wrapped function with its wrapper in every top-level module that is loaded.

    The wrappers are also added to sets such as `os.supports_fd` that contain their originals.
    """
    by_original = {id(vars(wrapper)["__wrapped__"]): wrapper for wrapper in wrappers}
    modules = [m for name, m in sys.modules.items() if "." not in name and type(m) is ModuleType]
    for holder in *modules, getattr(pathlib, "_NormalAccessor", object):  # Until Python 3.10.
        for name, value in [*vars(holder).items()]:
            if id(value) in by_original:
                setattr(holder, name, by_original[id(value)])
    for able in os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks:
        able.update([by_original[id(one)] for one in able if id(one) in by_original])
