"""Lists the files below a path, and digests them. A file that has not changed is read only once."""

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

# An installer replaces a file, so a hard link to it keeps the old content. People edit the small
# ones in place all the same.
LINKED_FROM_BYTES = 1 << 20
# A folder that holds one of these is an environment, a store or a cache, and no part of any code.
MARKERS = {"pyvenv.cfg", "opbench.json", "CACHEDIR.TAG"}


def walk(root: str, hidden: bool = False) -> tuple[list[str], list[str]]:
    """Return the files at or below the path, and the entries that were passed over."""
    if not Path(root).is_dir():
        return [root] if Path(root).is_file() else [], []
    files, passed_over, folders, seen = [], [], [root], set()
    while folders:
        folder = folders.pop()
        with contextlib.suppress(PermissionError, FileNotFoundError):
            entries, status = sorted(os.scandir(folder), key=lambda e: e.name), Path(folder).stat()
            is_marked = folder != root and any(entry.name in MARKERS for entry in entries)
            if is_marked or (status.st_dev, status.st_ino) in seen:  # Links may lead in a circle.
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
    """Digest the files below the root, by path. Those that cannot be read are left out."""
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
        with contextlib.suppress(OSError):  # Without the note, the files are read again.
            note.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=cache, delete=False) as draft:
                draft.write(json.dumps(found))
            Path(draft.name).replace(note)
    return {file: content for file, (_, content) in found.items()}


def stamp(file: str, installed: bool = False) -> str:
    """Return what any write to the file changes. A new link to it changes its ctime too."""
    status = os.stat(file)  # noqa: PTH116 - There are tens of thousands, and Path is slow.
    may_be_linked = installed and status.st_size >= LINKED_FROM_BYTES
    changed_ns = 0 if may_be_linked else status.st_ctime_ns
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {changed_ns}"


def file_digest(file: str | Path) -> str:
    with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
        return stream_digest(stream)


def stream_digest(stream: RawIOBase, also: Callable[[bytes], object] = len) -> str:
    """Digest the stream, and `also` hand on each piece of it."""
    content = hashlib.sha256()
    while piece := stream.read(1 << 16):
        content.update(piece)
        also(piece)
    return content.hexdigest()[:32]
