"""What the store needs of a place to keep files, and a local folder that provides it."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from opbench_tasks.errors import WorkError


class Files(Protocol):
    """Keys are relative paths. Whatever goes wrong is a WorkError that names the store."""

    def read(self, key: str) -> bytes | None:
        """None if there is no such file."""

    def write(self, key: str, data: bytes) -> None:
        """A reader sees the old file or the whole new one, never a part."""

    def names(self, folder: str, prefix: str = "") -> list[str]:
        """The files and folders directly in a folder, sorted."""


class LocalFiles:
    def __init__(self, root: Path, kind: str = "store") -> None:
        self._root, self._kind = root, kind

    def read(self, key: str) -> bytes | None:
        path = self._root / key
        with self.explained("read"):
            return path.read_bytes() if path.exists() else None

    def write(self, key: str, data: bytes) -> None:
        # Drafts lie outside results/, where no reader's wildcard finds them.
        path, draft = self._root / key, self._root / ".drafts" / uuid.uuid4().hex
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

    @contextmanager
    def explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise WorkError(f"the {self._kind} {self._root} cannot be {verb}: {error}") from error
