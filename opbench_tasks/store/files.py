"""The interface through which the store reads and writes files, and its local implementation."""

import errno
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from opbench_tasks.base.errors import DamagedFile, WorkError
from opbench_tasks.base.scratch import in_use, remove_abandoned

_DRAFT = ".opbench-draft"
_NO_FILE = FileNotFoundError, NotADirectoryError, IsADirectoryError


class Files(Protocol):
    """Files addressed by relative paths ("keys"). A failure is a WorkError that names the store."""

    def read(self, key: str) -> bytes | None:
        """Return the file's content, or None if there is no such file."""

    def read_piece(self, key: str, start: int, size: int) -> bytes:
        """Return `size` bytes from `start`. Raise FileNotFoundError if there is no such file."""

    def write(self, key: str, data: bytes) -> None:
        """Replace the file atomically: a reader sees either the old or the whole new content."""

    def create(self, key: str, data: bytes) -> bool:
        """Write the file unless it exists, and return whether it was written."""

    def names(self, folder: str, prefix: str = "") -> list[str]:
        """Return the sorted names of the files and folders directly inside a folder."""

    def sizes(self, folder: str, prefix: str = "") -> dict[str, int]:
        """Return the size of every file below a folder, by its key."""

    def delete(self, keys: Sequence[str]) -> None:
        """Delete the files. Those that do not exist are ignored."""


class LocalFiles:
    def __init__(self, root: Path, kind: str = "store", drafts: str = ".drafts") -> None:
        # A file is written as a draft and then renamed. Drafts are kept outside results/, so that
        # no reader's wildcard matches them.
        self._root, self._kind, self._drafts = root, kind, root / drafts
        self._is_swept = False

    def read(self, key: str) -> bytes | None:
        with self._reading(key):
            return (self._root / key).read_bytes()
        return None

    def read_piece(self, key: str, start: int, size: int) -> bytes:
        with self._reading(key), (self._root / key).open("rb") as file:
            file.seek(start)
            return file.read(size)
        raise FileNotFoundError(key)

    def write(self, key: str, data: bytes) -> None:
        with self._draft(data) as draft:
            _put(draft.replace, self._root / key)

    def create(self, key: str, data: bytes) -> bool:
        with self._draft(data) as draft:
            try:
                _put(lambda path: path.hardlink_to(draft), self._root / key)
            except OSError:  # The file exists, or the file system has no hard links.
                if (self._root / key).exists():
                    return False
                _put(draft.replace, self._root / key)
        return True

    def names(self, folder: str, prefix: str = "") -> list[str]:
        with self.explained("read"), suppress(*_NO_FILE):
            names = (entry.name for entry in (self._root / folder).iterdir())
            return sorted(name for name in names if name.startswith(prefix))
        return []

    def sizes(self, folder: str, prefix: str = "") -> dict[str, int]:
        sizes = {}

        def on_error(error: OSError) -> None:
            """List an unreadable subfolder as an empty file, so that it is reported as foreign."""
            key = Path(error.filename).relative_to(self._root).as_posix()
            if isinstance(error, PermissionError) and key != folder:
                sizes[key] = 0
            elif not isinstance(error, _NO_FILE):
                raise error

        with self.explained("read"):
            for parent, _, names in os.walk(self._root / folder, onerror=on_error):
                for path in (Path(parent, name) for name in names):
                    key = path.relative_to(self._root).as_posix()
                    with suppress(FileNotFoundError):
                        if key.startswith(f"{folder}/{prefix}"):
                            sizes[key] = (path.stat() if path.exists() else path.lstat()).st_size
        return sizes

    def delete(self, keys: Sequence[str]) -> None:
        paths = [self._root / key for key in keys]
        with self.explained("written"):
            for path in paths:
                path.unlink(missing_ok=True)
        for folder in {path.parent for path in paths} - {self._root}:
            with suppress(OSError):  # The folder is not empty.
                folder.rmdir()

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        with self.explained("read"), suppress(*_NO_FILE):
            try:
                yield
            except OSError as error:
                concerns_one_file = error.errno in (errno.EACCES, errno.EIO, errno.ELOOP)
                if concerns_one_file and os.path.lexists(self._root / key):
                    raise DamagedFile(
                        f"{self._root}/{key} cannot be read: {error.strerror}"
                    ) from None
                raise

    @contextmanager
    def _draft(self, data: bytes) -> Iterator[Path]:
        draft = self._drafts / f"{uuid.uuid4().hex}{_DRAFT}"
        with self.explained("written"):
            self._drafts.mkdir(parents=True, exist_ok=True)
            if not self._is_swept:
                self._is_swept = True
                # If the drafts share a folder with the user's files, remove only the drafts.
                remove_abandoned(
                    self._drafts.glob(f"*{_DRAFT}" if self._drafts == self._root else "*")
                )
            try:
                with draft.open("wb") as file, in_use(draft):
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                    yield draft
            finally:
                draft.unlink(missing_ok=True)

    @contextmanager
    def explained(self, verb: str) -> Iterator[None]:
        """Turn an OSError into a WorkError which says that the folder "cannot be <verb>"."""
        try:
            yield
        except OSError as error:
            raise WorkError(f"the {self._kind} {self._root} cannot be {verb}: {error}") from error


def _put(place: Callable[[Path], object], path: Path) -> None:
    """Call `place` to put a file at `path`, creating the folder if needed, and sync the folder.

    The file must survive a power cut, since the caller may next delete the files that it replaces.
    """
    try:
        place(path)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        place(path)
    # Some file systems cannot sync a folder, and another process may have removed it.
    with suppress(OSError):
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
