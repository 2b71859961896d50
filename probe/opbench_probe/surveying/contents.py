"""Lists and hashes the files below a path, with a cache so that unchanged files are read once."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable
from io import RawIOBase
from pathlib import Path

from opbench_probe.base.protocol import digest

# Installed files of this size or more are hard-linked into a copy of a build. An installer replaces
# a file, so the link keeps the old content. Smaller files are copied, since people do edit those in
# place.
LINKED_FROM_BYTES = 1 << 20
# A folder that contains one of these files is an environment, a store or a cache, and not code.
MARKERS = {"pyvenv.cfg", "opbench.json", "CACHEDIR.TAG"}


def walk(root: str, hidden: bool = False) -> tuple[list[str], list[str]]:
    """Return the files at or below `root`, and the files and folders that were skipped."""
    if not Path(root).is_dir():
        return [root] if Path(root).is_file() else [], []
    files, passed_over, folders, seen = [], [], [root], set()
    while folders:
        folder = folders.pop()
        with contextlib.suppress(PermissionError, FileNotFoundError):
            entries, status = sorted(os.scandir(folder), key=lambda e: e.name), Path(folder).stat()
            is_marked = folder != root and any(entry.name in MARKERS for entry in entries)
            # Symbolic links may form a cycle.
            if is_marked or (status.st_dev, status.st_ino) in seen:
                passed_over.append(folder)
                continue
            seen.add((status.st_dev, status.st_ino))
            for entry in (entry for entry in entries if entry.name != "__pycache__"):
                if entry.name.startswith(".") and not hidden:
                    passed_over.append(entry.path)
                elif entry.is_dir():
                    folders.append(entry.path)
                elif entry.is_file():
                    files.append(entry.path)
    return files, passed_over


def digests_of(
    root: str, files: Iterable[str], cache: str, installed: bool = False
) -> dict[str, str]:
    """Return each readable file's digest, by path. `root` is their key in the `cache` folder."""
    note, found = Path(cache, f"{digest(root)}.json"), {}
    try:
        known = json.loads(note.read_bytes())
    except (OSError, ValueError):
        known = {}
    for file in files:
        with contextlib.suppress(PermissionError, FileNotFoundError):
            now = stamp(file, installed)
            is_known = file in known and known[file][0] == now
            found[file] = known[file] if is_known else [now, file_digest(file)]
    if found != known:
        with contextlib.suppress(OSError):  # Without the cache, the files are just read again.
            note.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=cache, delete=False) as draft:
                draft.write(json.dumps(found))
            Path(draft.name).replace(note)
    return {file: content for file, (_, content) in found.items()}


def stamp(file: str, installed: bool = False) -> str:
    """Return a text that changes whenever the file is written: its inode, size and times.

    The ctime is left out for a large installed file, since making a hard link to it changes that.
    """
    status = os.stat(file)  # noqa: PTH116 - There are tens of thousands, and Path is slow.
    may_be_linked = installed and status.st_size >= LINKED_FROM_BYTES
    changed_ns = 0 if may_be_linked else status.st_ctime_ns
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {changed_ns}"


def file_digest(file: str | Path) -> str:
    with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
        return stream_digest(stream)


def stream_digest(stream: RawIOBase, also: Callable[[bytes], object] = lambda _: None) -> str:
    """Return the digest of a stream, and pass each piece to `also` as it is read."""
    content = hashlib.sha256()
    while piece := stream.read(1 << 16):
        content.update(piece)
        also(piece)
    return content.hexdigest()[:32]
