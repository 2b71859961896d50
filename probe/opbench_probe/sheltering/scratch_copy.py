"""A scratch copy of the file system, in which files are copied only when a script needs them.

The copy mirrors absolute paths below one root folder, so that relative paths keep working. A file
or folder that has not been copied yet is represented by a stand-in. If the kernel protects the
originals from writes, a stand-in is a symbolic link to its original. Otherwise it is an empty file
or folder, so that no write can reach the original.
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

# opbench cannot see native code open a file, so the files that it is likely to need are copied in
# advance, within these limits.
_SMALL_FILES, _SMALL_BYTES = 200, 256 << 10  # Per folder that the script works in.
_NAMED_BYTES = 16 << 20  # A larger file that the script names is taken for input, not a result.
_NAMED_ENTRIES = 2000  # Likewise for a folder with more entries.
_NAMED_DEPTH = 6  # Limits recursion, since symbolic links may form a cycle.
_STRING = re.compile(r"""(?=["']([^\s"']+)["'])""")


def claim_folder(parent: Path) -> Path:
    """Lock and return a subfolder of `parent` that no other running process has locked.

    The subfolder may still hold files from an earlier process.
    """
    for number in itertools.count():
        (folder := parent / str(number)).mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)  # Stays open, to hold the lock until exit.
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
        """Keep the copy in `folder`. Stand-ins are links to their originals if `may_link`.

        The `shared` folders are always linked and never copied, so writes reach the originals.
        """
        self.root, self._shared, self._may_link = str(folder / "files"), shared, may_link
        self._stand_ins: dict[str, str] = {}  # Maps each stand-in's path to its original's.
        self._names: set[str] = set()  # File names that occur in the script's string literals.
        # The stamps (inode, size, time and mode) of each copied file and its original. They are
        # saved in a file, so that the next process can reuse unchanged copies.
        self._record = folder / "copied.jsonl"
        self._stamps: dict[str, list[str]] = {}
        with suppress(FileNotFoundError, ValueError):  # A killed probe may leave a partial line.
            self._stamps = dict(map(json.loads, self._record.read_text().splitlines()))

    def restore(self) -> None:
        """Undo the changes of a script's earlier run, and keep the copies that are unchanged."""
        os.makedirs(self.root, exist_ok=True)
        self._record.write_text("".join(f"{json.dumps(one)}\n" for one in self._stamps.items()))
        self._stand_ins.clear()
        self._fill(self.root, os.sep, restoring=True)

    def folder_for(self, original: str) -> str:
        """Return a folder's path in the copy, and make it a real folder and not a stand-in.

        The folder is created even if the original does not exist.
        """
        copy = self.root
        for name in Path(os.path.realpath(original)).parts[1:]:
            copy = os.path.join(copy, name)
            if copy in self._stand_ins or os.path.islink(copy) or not os.path.isdir(copy):
                self._replace_folder(copy, copy.removeprefix(self.root))
        return copy

    def original_of(self, path: str) -> str:
        """Map a path in the copy to its original. Other paths are returned unchanged.

        A file that the script has created or modified has no original, so its path is unchanged
        too.
        """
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
        """Return the original's path if `copy` is a stand-in that links to it, or else None."""
        return self._stand_ins[copy] if self._may_link and self._is_stand_in(copy) else None

    def before_reading(self, path: str) -> None:
        if not self._may_link:
            self.before_writing(path)

    def before_writing(self, path: str, keep_content: bool = True) -> None:
        """Replace the stand-ins at an absolute path and in its parent folders with real copies."""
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
        """Make a folder and its direct subfolders real, since `os.walk` does not follow links."""
        self.before_writing(folder)
        if self._may_link and folder.startswith(self.root + os.sep):
            for entry in entries_of(folder).values():
                if entry.path in self._stand_ins and os.path.isdir(entry.path):
                    self.before_writing(entry.path)

    def before_moving(self, source: str, destination: str) -> None:
        """Register the stand-ins at or below `source` under the paths they are being moved to."""
        if source.startswith(self.root + os.sep):
            for copy, original in [*self._stand_ins.items()]:
                if copy == source or copy.startswith(source + os.sep):
                    self._stand_ins[destination + copy.removeprefix(source)] = original

    def learn_names(self, source: str) -> None:
        self._names.update(name for text in _STRING.findall(source) for name in text.split("/"))

    def copy_ahead(self, folder: str) -> None:
        """Copy in advance the files that native code is likely to open in this folder.

        Those are the folder's small files, and any entry of the folder or its parents whose name
        occurs in the script's source.
        """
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
            with suppress(OSError):  # If the script opens this file, it gets the error then.
                if copy in self._stand_ins and self._is_worth_copying(copy, is_named):
                    self.before_writing(copy)
                if is_named and os.path.isdir(copy):
                    self._copy_ahead(copy, _SMALL_FILES, depth - 1)

    def _is_worth_copying(self, copy: str, is_named: bool) -> bool:
        original = self._stand_ins[copy]
        if is_named and not self._may_link:  # Native code could not read an empty stand-in.
            return True
        if not os.path.isdir(original):
            return os.path.getsize(original) <= (_NAMED_BYTES if is_named else _SMALL_BYTES)
        if not is_named:
            return False
        with os.scandir(original) as entries:
            return not any(itertools.islice(entries, _NAMED_ENTRIES, None))

    def _fill(self, folder: str, original: str, restoring: bool = False) -> None:
        """Add a stand-in to `folder` for each entry of `original` that is missing from it.

        With `restoring`, first remove the entries that a script has added or changed.
        """
        wanted, present = entries_of(original), entries_of(folder)
        if restoring:
            for name, entry in [*present.items()]:
                if not (name in wanted and self._restore(entry, wanted[name])):
                    remove = shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink
                    remove(present.pop(name).path)
        for name in wanted.keys() - present.keys():
            with suppress(FileExistsError):  # A fork of the script may have added it already.
                self._add_stand_in(os.path.join(folder, name), wanted[name])

    def _restore(self, copy: os.DirEntry[str], original: os.DirEntry[str]) -> bool:
        """Say whether an entry of the copy can be kept. A kept folder is restored recursively."""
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
            os.utime(copy, (0, 0))  # Marks a stand-in, as opposed to a file the script emptied.
        if original.path not in self._shared:
            self._stand_ins[copy] = original.path
        if original.name == "HEAD":  # Git rejects a repository in which this file is a link.
            with suppress(OSError):
                self.before_writing(copy)

    def _is_stand_in(self, copy: str) -> bool:
        """Say whether the path is still a stand-in, which native code may have replaced."""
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
    except OSError:  # The folder is missing, or this user may not list it.
        return {}


def _is_blank(file: str) -> bool:
    with suppress(OSError):
        status = os.stat(file)
        return status.st_size == status.st_mtime_ns == 0
    return False


def _stamps(*files: str) -> list[str]:
    return [f"{s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_mode}" for s in map(os.stat, files)]
