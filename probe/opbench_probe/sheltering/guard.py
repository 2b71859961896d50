"""An audit hook that prepares the scratch copy for Python's file operations, or refuses them.

Python reports each operation just before its system call, whichever library makes it.
"""

from __future__ import annotations

import errno
import functools
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from opbench_probe.sheltering.scratch_copy import ScratchCopy

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
OPEN_FILES = "/dev/", "/proc/"  # A path such as `/dev/stderr` is a link to a file of our own.
# How native code words the kernel's refusal. Some versions of `torch.save` give no reason.
_DENIED = re.compile(
    r"Permission denied|Read-only file system|Operation not permitted|cannot be opened"
)
_MISSING = re.compile(r"No such file|nonexistent|does not exist")
# It must not name timing.writable: the folder may hold real results, which would then be lost.
_ADVICE = "Give it a path that starts from the current folder, `__file__` or `~`"
_REASON = (
    "opbench has refused a write to {}. A script that is told invented times may write only to "
    f"its scratch copy. {_ADVICE}"
)
_ONLY_IN_THE_COPY = (
    "opbench has diverted {} into the script's scratch copy, where native code and child "
    f"processes do not find it. {_ADVICE}"
)


class WriteRefused(PermissionError):
    pass


class Guard:
    def __init__(self, copy: ScratchCopy, writable: Collection[str]) -> None:
        self._copy, self._writable = copy, tuple(os.path.join(path, "") for path in writable)
        self._lock, self._is_paused = threading.RLock(), False

    def install(self) -> None:
        """Guard this process and its forks, for good."""
        handlers: dict[str, Callable[..., None]] = {
            "open": self._open,
            "os.listdir": functools.partial(self._look, self._copy.before_reading),
            "os.scandir": functools.partial(self._look, self._copy.before_walking),
            "os.chdir": functools.partial(self._look, self._enter_folder),
            "os.mkdir": self._make_folder,
            "os.remove": self._change_entry,
            "os.rmdir": self._change,
            "os.rename": self._move,
            "os.symlink": lambda _, link, folder: self._change_entry(link, folder),
            "os.link": self._link,
            "os.truncate": lambda path, _: self._change(path),
            "os.chmod": lambda path, *rest: self._change(path, rest[-1]),
            "os.chown": lambda path, *rest: self._change(path, rest[-1]),
            "os.utime": lambda path, *rest: self._change(path, rest[-1]),
            "shutil.rmtree": self._change,
            "sqlite3.connect": self._change,
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:  # Timed code raises other events, so nothing comes before this.
                with self.paused() as was_paused:
                    if not was_paused:
                        handlers[event](*arguments)

        sys.addaudithook(hook)
        os.register_at_fork(
            before=self._lock.acquire,
            after_in_parent=self._lock.release,
            after_in_child=self._lock.release,
        )

    @contextmanager
    def paused(self) -> Iterator[bool]:
        """Let this thread work on the copy unguarded. Yield whether it already did."""
        with self._lock:
            was_paused, self._is_paused = self._is_paused, True
            try:
                yield was_paused
            finally:
                self._is_paused = was_paused

    def allows(self, path: str) -> bool:
        """Say whether a write to that place, which must be free of links, is allowed."""
        return os.path.join(path, "").startswith(self._writable)

    def refusal_behind(self, error: BaseException, diverted: Callable[[str], object]) -> str | None:
        """Word the refusal, by this hook or by the kernel, that has caused the error, if any."""
        for cause in _causes(error):
            if isinstance(cause, WriteRefused):
                return str(cause.strerror)
            for path in _paths_in(cause) if _DENIED.search(_said_by(cause)) else ():
                real = os.path.realpath(path)
                place = real if os.path.exists(real) else os.path.dirname(real)
                if _is_the_users(place) and not (self.allows(real) or os.path.isdir(real)):
                    return _REASON.format(real)
            for path in _paths_named_by(cause) if _MISSING.search(_said_by(cause)) else ():
                if diverted(path) and not os.path.lexists(path):
                    return _ONLY_IN_THE_COPY.format(path)
        return None

    def _open(self, file: Any, _: object, flags: int) -> None:
        if not (path := _absolute(file)):
            return
        if not flags & WRITING:
            self._copy.before_reading(path)
        elif not path.startswith(OPEN_FILES):
            self._copy.before_writing(path, keep_content=not flags & os.O_TRUNC)
            self._require_allowed(os.path.realpath(file))

    def _look(self, prepare: Callable[[str], None], folder: Any) -> None:
        if path := _absolute(folder or "."):
            prepare(path)

    def _enter_folder(self, folder: str) -> None:
        self._copy.before_writing(folder)
        self._copy.copy_ahead(folder)

    def _make_folder(self, folder: Any, _: int, descriptor: int) -> None:
        if (path := _absolute(folder, descriptor)) and path.startswith(self._copy.root):
            self._enter_folder(path)  # Native code may be about to save its results there.
        if path and not os.path.lexists(path):
            self._change_entry(path)

    def _change(self, file: Any, descriptor: int | None = None) -> None:
        if path := _absolute(file, descriptor):
            self._copy.before_writing(path)
            self._require_allowed(os.path.realpath(file))

    def _change_entry(self, file: Any, descriptor: int | None = None) -> None:
        """The entry is made or removed. If it is a link, what it leads to stays as it is."""
        if path := _absolute(file, descriptor):
            self._copy.before_writing(os.path.dirname(path))
            folder, name = os.path.split(os.fsdecode(file).rstrip(os.sep))
            self._require_allowed(os.path.join(os.path.realpath(folder), name))

    def _move(self, source: Any, destination: Any, *descriptors: int) -> None:
        for file, descriptor in zip((source, destination), descriptors):
            self._change_entry(file, descriptor)
        old, new = map(_absolute, (source, destination), descriptors)
        if old and new:
            if not new.startswith(
                self._copy.root
            ):  # Outside the copy, nothing replaces a stand-in.
                self._copy.before_writing(old)
            self._copy.before_moving(old, new)

    def _link(self, source: Any, link: Any, *descriptors: int) -> None:
        self._change(source, descriptors[0])  # A write to the new link would change it.
        self._change_entry(link, descriptors[1])

    def _require_allowed(self, real: str | bytes) -> None:
        if not self.allows(path := os.fsdecode(real)):
            raise WriteRefused(errno.EACCES, _REASON.format(path))


def _absolute(file: Any, descriptor: int | None = None) -> str | None:
    """Return None for an open file, and for a name within an open folder, which tell no path."""
    if isinstance(file, int):
        return None
    name = os.fsdecode(file)
    return os.path.abspath(name) if descriptor in (None, -1) or os.path.isabs(name) else None


def _is_the_users(place: str) -> bool:
    """Say whether the script could write there without us. `access` heeds a read-only mount."""
    is_owner = os.path.exists(place) and os.geteuid() in (0, os.stat(place).st_uid)
    return is_owner or os.access(place, os.W_OK)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _said_by(error: BaseException) -> str:
    """A child process's error has what it printed, if the script has captured that."""
    return f"{error} {os.fsdecode(getattr(error, 'stderr', None) or '')}"


def _paths_named_by(error: BaseException) -> list[str]:
    return re.findall(r"[^\s'\"]*[^\s'\".,:]", _said_by(error))


def _paths_in(error: BaseException) -> Iterator[str]:
    """Yield the paths that the error names, and then those in the variables of its last frame."""
    yield from _paths_named_by(error)
    for frame, _ in [*traceback.walk_tb(error.__traceback__)][-1:]:
        for name, value in frame.f_locals.items():
            if isinstance(value, (str, os.PathLike)) and not name.startswith("__"):
                yield os.fsdecode(value)
