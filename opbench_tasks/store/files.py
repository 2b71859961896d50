"""What the store needs of a place to keep files, and a local folder that provides it."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from pyarrow.fs import FileSystem, LocalFileSystem

from opbench_tasks.base.errors import WorkError


class Files(Protocol):
    """Keys are relative paths. Whatever goes wrong is a WorkError that names the store."""

    def read(self, key: str) -> bytes | None:
        """Return the file's content, or None if there is no such file."""

    def write(self, key: str, data: bytes) -> None:
        """A reader sees the old file or the whole new one, never a part."""

    def names(self, folder: str, prefix: str = "") -> list[str]:
        """The files and folders directly in a folder, sorted."""

    def sizes(self, folder: str) -> dict[str, int]:
        """Return the size of every file below a folder, by its key."""

    def delete(self, keys: Sequence[str]) -> None:
        """A file that is gone already is no error."""

    def arrow(self) -> tuple[FileSystem, str]:
        """Return a file system that can read pieces of large files, and the store's path in it."""


class LocalFiles:
    def __init__(self, root: Path, kind: str = "store", drafts: str = ".drafts") -> None:
        self._root, self._kind, self._drafts = root, kind, root / drafts

    def read(self, key: str) -> bytes | None:
        path = self._root / key
        with self.explained("read"):
            return path.read_bytes() if path.exists() else None

    def write(self, key: str, data: bytes) -> None:
        # Drafts lie outside results/, where no reader's wildcard finds them.
        path, draft = self._root / key, self._drafts / uuid.uuid4().hex
        with self.explained("written"):
            for folder in (path.parent, draft.parent):
                folder.mkdir(parents=True, exist_ok=True)
            try:
                with draft.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def names(self, folder: str, prefix: str = "") -> list[str]:
        path = self._root / folder
        with self.explained("read"):
            entries = path.iterdir() if path.exists() else ()
            return sorted(entry.name for entry in entries if entry.name.startswith(prefix))

    def sizes(self, folder: str) -> dict[str, int]:
        sizes = {}
        with self.explained("read"):
            for parent, _, names in os.walk(self._root / folder, onerror=_unless_gone):
                for path in (Path(parent, name) for name in names):
                    with suppress(FileNotFoundError):
                        sizes[path.relative_to(self._root).as_posix()] = path.stat().st_size
        return sizes

    def delete(self, keys: Sequence[str]) -> None:
        paths = [self._root / key for key in keys]
        with self.explained("written"):
            for folder in {path.parent for path in paths}:
                # After a power cut, what replaced the files must be there if they are not.
                descriptor = os.open(folder, os.O_RDONLY)
                os.fsync(descriptor)
                os.close(descriptor)
            for path in paths:
                path.unlink(missing_ok=True)

    def arrow(self) -> tuple[FileSystem, str]:
        return LocalFileSystem(), str(self._root.absolute())

    @contextmanager
    def explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WorkError(f"the {self._kind} {self._root} cannot be {verb}: {error}") from error


def _unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
