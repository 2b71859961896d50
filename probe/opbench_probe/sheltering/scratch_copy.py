"""A scratch copy of the file system, which is made only as far as a script goes into it.

The copy repeats absolute paths below one folder, so that relative ones lead where they did. What
has not been copied yet has a stand-in. Where the kernel refuses writes to the originals, that is a
link to the original. Anywhere else it is an empty file or folder, so that no write gets through.
"""

from __future__ import annotations

import fcntl
import itertools
import json
import os
import re
import shutil
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

# Native code opens files unseen, so those that it is likely to want are copied beforehand.
_SMALL_FILES, _SMALL_BYTES = 200, 256 << 10  # In each folder that the script works in.
_NAMED_BYTES = 16 << 20  # A file that the script names is data, and no result, if it is larger.
_NAMED_ENTRIES = 2000  # The same for a folder.
_NAMED_DEPTH = 6  # Links may lead in a circle.
_STRING = re.compile(r"""(?=["']([^\s"']+)["'])""")


def claim_folder(parent: Path) -> Path:
    """Return a folder that no living process has claimed. An earlier one may have filled it."""
    for number in itertools.count():
        (folder := parent / str(number)).mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)  # It holds the lock until this process ends.
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return folder
        except OSError as error:
            os.close(descriptor)
            if not isinstance(error, BlockingIOError):  # This file system has no locks.
                break
    return Path(tempfile.mkdtemp(dir=parent))


class ScratchCopy:
    def __init__(self, folder: Path, shared: Collection[str], may_link: bool) -> None:
        """The `shared` folders are never copied: writes are meant to reach them."""
        self.root, self._shared, self._may_link = str(folder / "files"), shared, may_link
        self._stand_ins: dict[str, str] = {}  # The original of each, by its path in the copy.
        self._names: set[str] = set()  # Those that occur in the strings of the script's source.
        # The stamps of each copied file and of its original. The next process reads them too.
        self._record = folder / "copied.jsonl"
        self._stamps: dict[str, list[str]] = {}
        with suppress(FileNotFoundError, ValueError):  # Its writer may have been killed.
            self._stamps = dict(map(json.loads, self._record.read_text().splitlines()))

    def restore(self) -> None:
        """Undo all that an earlier run of a script has changed, and keep the rest."""
        os.makedirs(self.root, exist_ok=True)
        self._record.write_text("".join(f"{json.dumps(one)}\n" for one in self._stamps.items()))
        self._stand_ins.clear()
        self._fill(self.root, os.sep, restoring=True)

    def folder_for(self, original: str) -> str:
        """Return the copy of a folder. It is a true folder, even if the original is missing."""
        copy = self.root
        for name in Path(os.path.realpath(original)).parts[1:]:
            copy = os.path.join(copy, name)
            if copy in self._stand_ins or os.path.islink(copy) or not os.path.isdir(copy):
                self._replace_folder(copy, copy.removeprefix(self.root))
        return copy

    def original_of(self, path: str) -> str:
        """Return what a path in the copy stands for; or the path, if the script has written it."""
        if not (copy := os.path.abspath(path)).startswith(self.root + os.sep):
            return path
        original = copy.removeprefix(self.root)
        is_linked = not os.path.realpath(copy).startswith(self.root + os.sep)
        is_unchanged = self._is_stand_in(copy) or self._is_unchanged(copy, original)
        is_not_filled = not os.path.lexists(copy) and not self._stand_ins.keys().isdisjoint(
            map(str, Path(copy).parents)
        )
        is_folder = os.path.isdir(original)
        return original if is_folder or is_linked or is_unchanged or is_not_filled else path

    def linked_from(self, copy: str) -> str | None:
        """Return the original, if the path is that of a stand-in which links to it."""
        return self._stand_ins[copy] if self._may_link and self._is_stand_in(copy) else None

    def before_reading(self, path: str) -> None:
        if not self._may_link:
            self.before_writing(path)

    def before_writing(self, path: str, keep_content: bool = True) -> None:
        """Replace the stand-ins on the way to an absolute path, and its own."""
        if not path.startswith(self.root + os.sep):
            return
        for copy in map(str, [*reversed(Path(path).parents), path]):
            if not self._is_stand_in(copy):
                continue
            if os.path.isdir(original := self._stand_ins[copy]):
                self._replace_folder(copy, original)
            elif os.path.isfile(original):
                self._replace_file(copy, original if keep_content or copy != path else os.devnull)

    def before_walking(self, folder: str) -> None:
        """A walk does not descend into links, so the folder's subfolders must be true ones."""
        self.before_writing(folder)
        if self._may_link and folder.startswith(self.root + os.sep):
            for entry in entries_of(folder).values():
                if entry.path in self._stand_ins and os.path.isdir(entry.path):
                    self.before_writing(entry.path)

    def before_moving(self, source: str, destination: str) -> None:
        """Stand-ins are still known as such after the move."""
        if source.startswith(self.root + os.sep):
            for copy, original in [*self._stand_ins.items()]:
                if copy == source or copy.startswith(source + os.sep):
                    self._stand_ins[destination + copy.removeprefix(source)] = original

    def learn_names(self, source: str) -> None:
        self._names.update(name for text in _STRING.findall(source) for name in text.split("/"))

    def copy_ahead(self, folder: str) -> None:
        """Copy the folder's small files, and what the script names in it and in those above it."""
        if folder.startswith(self.root + os.sep):
            self._copy_ahead(folder, _SMALL_FILES, _NAMED_DEPTH)
            for above in map(str, Path(folder).parents):
                if above.startswith(self.root + os.sep):
                    self._copy_ahead(above, 0, _NAMED_DEPTH)

    def _copy_ahead(self, folder: str, small_files: int, depth: int) -> None:
        if os.path.islink(folder) or not depth:
            return
        names = sorted(entries_of(folder))
        first = [name for name in names if not name.startswith(".")][:small_files]
        for name in {*first, *self._names.intersection(names)}:
            copy, is_named = os.path.join(folder, name), name in self._names
            with suppress(OSError):  # If the script does open it, it will meet the same error.
                if copy in self._stand_ins and self._is_worth_copying(copy, is_named):
                    self.before_writing(copy)
                if is_named and os.path.isdir(copy):
                    self._copy_ahead(copy, _SMALL_FILES, depth - 1)

    def _is_worth_copying(self, copy: str, is_named: bool) -> bool:
        original = self._stand_ins[copy]
        if is_named and not self._may_link:  # Native code has no other way to read it.
            return True
        if not os.path.isdir(original):
            return os.path.getsize(original) <= (_NAMED_BYTES if is_named else _SMALL_BYTES)
        if not is_named:
            return False
        with os.scandir(original) as entries:
            return not any(itertools.islice(entries, _NAMED_ENTRIES, None))

    def _fill(self, folder: str, original: str, restoring: bool = False) -> None:
        """Give the folder a stand-in for each entry of the original that it lacks."""
        wanted, present = entries_of(original), entries_of(folder)
        for name, entry in [*present.items()] if restoring else ():
            if not (name in wanted and self._restore(entry, wanted[name])):
                remove = shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink
                remove(present.pop(name).path)
        for name in wanted.keys() - present.keys():
            with suppress(FileExistsError):  # A fork of the script may have come first.
                self._add_stand_in(os.path.join(folder, name), wanted[name])

    def _restore(self, copy: os.DirEntry[str], original: os.DirEntry[str]) -> bool:
        """Return whether the entry can stay. A folder that stays is restored within."""
        if original.path in self._shared:
            return copy.is_symlink() and os.readlink(copy) == original.path
        if copy.is_symlink():
            is_stand_in = self._may_link and os.readlink(copy) == original.path
        elif copy.is_dir():
            if not os.path.isdir(original):
                return False
            is_stand_in = not self._may_link and not os.listdir(copy)
            if not is_stand_in:
                self._fill(copy.path, original.path, restoring=True)
                return True
        elif self._is_unchanged(copy.path, original.path):
            return True
        else:
            is_stand_in = not self._may_link and _is_blank(copy.path)
        if is_stand_in:
            self._stand_ins[copy.path] = original.path
        return is_stand_in

    def _add_stand_in(self, copy: str, original: os.DirEntry[str]) -> None:
        if self._may_link or original.path in self._shared:
            os.symlink(original.path, copy)
        elif os.path.isdir(original):
            os.mkdir(copy)
        elif os.path.isfile(original):
            Path(copy).touch()
            os.utime(copy, (0, 0))  # Tells it from a file that the script has emptied.
        if original.path not in self._shared:
            self._stand_ins[copy] = original.path
        if original.name == "HEAD":  # Git rejects a repository in which this file is a link.
            with suppress(OSError):
                self.before_writing(copy)

    def _is_stand_in(self, copy: str) -> bool:
        """Native code may have replaced or removed it."""
        if copy not in self._stand_ins:
            return False
        if os.path.islink(copy):
            return os.readlink(copy) == self._stand_ins[copy]
        return not self._may_link and (os.path.isdir(copy) or _is_blank(copy))

    def _is_unchanged(self, copy: str, original: str) -> bool:
        with suppress(OSError):
            return copy in self._stamps and self._stamps[copy] == _stamps(copy, original)
        return False

    def _replace_folder(self, copy: str, original: str) -> None:
        if os.path.islink(copy):
            os.unlink(copy)
        os.makedirs(copy, exist_ok=True)
        self._stand_ins.pop(copy, None)
        self._fill(copy, original)

    def _replace_file(self, copy: str, original: str) -> None:
        draft = f"{self._record}.{os.getpid()}"
        if original == os.devnull:
            Path(draft).write_bytes(b"")
        else:
            shutil.copy2(original, draft)
        os.replace(draft, copy)
        del self._stand_ins[copy]
        self._stamps[copy] = _stamps(copy, original)
        with self._record.open("a") as record:
            print(json.dumps([copy, self._stamps[copy]]), file=record)


def entries_of(folder: str) -> dict[str, os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return {entry.name: entry for entry in entries}
    except OSError:  # It is missing, or may be passed through but not listed.
        return {}


def _is_blank(file: str) -> bool:
    with suppress(OSError):
        status = os.stat(file)
        return status.st_size == status.st_mtime_ns == 0
    return False


def _stamps(*files: str) -> list[str]:
    return [f"{s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_mode}" for s in map(os.stat, files)]
