"""An audit hook that checks each of Python's file operations while a timer script runs.

The hook copies the files that the operation needs into the scratch copy, and refuses writes outside
the writable folders. Python calls it just before each system call, from any library.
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
# A path such as `/dev/stderr` links to a file that this process has already opened.
OPEN_FILES = "/dev/", "/proc/"
# The messages with which native code reports that the kernel refused a write. Some versions of
# `torch.save` say only "cannot be opened".
_DENIED = re.compile(
    r"Permission denied|Read-only file system|Operation not permitted|cannot be opened"
)
_MISSING = re.compile(r"No such file|nonexistent|does not exist")
# The advice must not suggest timing.writable: the folder may hold real results, which the script
# would then overwrite.
_ADVICE = "Change the script to use a path relative to the current folder, `__file__` or `~`"
_REASON = (
    "opbench has refused a write to {}. opbench returns made-up times to a script's timer calls, "
    f"so the script may write only to a scratch copy of your files. {_ADVICE}"
)
_ONLY_IN_THE_COPY = (
    "opbench has redirected the script's write to {} into a scratch copy of your files, where "
    f"native code and child processes cannot find it. {_ADVICE}"
)


class WriteRefused(PermissionError):
    pass


class Guard:
    def __init__(self, copy: ScratchCopy, writable: Collection[str]) -> None:
        self._copy, self._writable = copy, tuple(os.path.join(path, "") for path in writable)
        self._lock, self._is_paused = threading.RLock(), False

    def install(self) -> None:
        """Install the audit hook in this process and its future forks. This cannot be undone."""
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
            # Timed code raises other audit events, so this cheap test must come first.
            if event in handlers:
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
        """Turn the guard off for this thread during the block. Yield whether it was already off."""
        with self._lock:
            was_paused, self._is_paused = self._is_paused, True
            try:
                yield was_paused
            finally:
                self._is_paused = was_paused

    def allows(self, path: str) -> bool:
        """Say whether the path is in a writable folder. Its links must already be resolved."""
        return os.path.join(path, "").startswith(self._writable)

    def refusal_behind(self, error: BaseException, diverted: Callable[[str], object]) -> str | None:
        """Return a message for the user if a refused or redirected write caused the error.

        The refusal may come from this hook or from the kernel. `diverted` says whether a path was
        redirected into the scratch copy. Return None if the error has another cause.
        """
        for cause in _causes(error):
            if isinstance(cause, WriteRefused):
                return str(cause.strerror)
            if _DENIED.search(_text_of(cause)):
                for path in _paths_in(cause):
                    real = os.path.realpath(path)
                    place = real if os.path.exists(real) else os.path.dirname(real)
                    if _user_could_write(place) and not (self.allows(real) or os.path.isdir(real)):
                        return _REASON.format(real)
            if _MISSING.search(_text_of(cause)):
                for path in _paths_named_by(cause):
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
        """Check a call that creates or removes a directory entry, and refuse it if forbidden.

        If the entry is a symbolic link, only the link's own location counts, and not its target.
        """
        if path := _absolute(file, descriptor):
            self._copy.before_writing(os.path.dirname(path))
            folder, name = os.path.split(os.fsdecode(file).rstrip(os.sep))
            self._require_allowed(os.path.join(os.path.realpath(folder), name))

    def _move(self, source: Any, destination: Any, *descriptors: int) -> None:
        for file, descriptor in zip((source, destination), descriptors):
            self._change_entry(file, descriptor)
        old, new = map(_absolute, (source, destination), descriptors)
        if old and new:
            # A stand-in that leaves the copy could not be replaced later, so copy its content now.
            if not new.startswith(self._copy.root):
                self._copy.before_writing(old)
            self._copy.before_moving(old, new)

    def _link(self, source: Any, link: Any, *descriptors: int) -> None:
        self._change(source, descriptors[0])  # A write to the new link would change the source.
        self._change_entry(link, descriptors[1])

    def _require_allowed(self, real: str | bytes) -> None:
        if not self.allows(path := os.fsdecode(real)):
            raise WriteRefused(errno.EACCES, _REASON.format(path))


def _absolute(file: Any, descriptor: int | None = None) -> str | None:
    """Return the absolute path, or None for a file descriptor or a name relative to one."""
    if isinstance(file, int):
        return None
    name = os.fsdecode(file)
    return os.path.abspath(name) if descriptor in (None, -1) or os.path.isabs(name) else None


def _user_could_write(place: str) -> bool:
    """Say whether the user could write to this path if opbench did not restrict writes.

    `os.access` alone is not enough, because it returns False under opbench's read-only mounts.
    """
    is_owner = os.path.exists(place) and os.geteuid() in (0, os.stat(place).st_uid)
    return is_owner or os.access(place, os.W_OK)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _text_of(error: BaseException) -> str:
    """Return the error's message, plus the captured stderr if the error is a child process's."""
    return f"{error} {os.fsdecode(getattr(error, 'stderr', None) or '')}"


def _paths_named_by(error: BaseException) -> list[str]:
    return re.findall(r"[^\s'\"]*[^\s'\".,:]", _text_of(error))


def _paths_in(error: BaseException) -> Iterator[str]:
    """Yield possible paths: the words of the error's message, then strings in its last frame."""
    yield from _paths_named_by(error)
    if frames := [frame for frame, _ in traceback.walk_tb(error.__traceback__)]:
        for name, value in frames[-1].f_locals.items():
            if isinstance(value, (str, os.PathLike)) and not name.startswith("__"):
                yield os.fsdecode(value)
