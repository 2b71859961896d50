"""What an installer has put into a folder, by its own records."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    record: Path  # Its dist-info folder.
    entries: frozenset[Path]  # Its top-level packages, modules and libraries.

    def requirements(self) -> list[str]:
        """Name all that it may need on some platform, but for its extras."""
        text = (self.record / "METADATA").read_text(encoding="utf-8", errors="replace")
        lines = re.findall(r"^Requires-Dist: *([\w.-]+)(.*)", text, re.MULTILINE)
        return [canonical(name) for name, rest in lines if not re.search(r"\bextra *==", rest)]


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


@functools.cache
def installed_in(folder: Path) -> list[Distribution]:
    """List the folder's distributions. The code of an editable one lies elsewhere."""
    found = []
    for record in sorted(folder.glob("*.dist-info")):
        with contextlib.suppress(OSError):
            name, _, version = record.name.removesuffix(".dist-info").partition("-")
            entries = frozenset() if _is_editable(record) else _entries(record)
            found.append(Distribution(canonical(name), version, record, entries))
    return found


def _is_editable(record: Path) -> bool:
    origin = record / "direct_url.json"
    return origin.exists() and bool(re.search(rb'"editable": *true', origin.read_bytes()))


def _entries(record: Path) -> frozenset[Path]:
    text = (record / "RECORD").read_text(encoding="utf-8", errors="replace")
    names = set(re.findall(r'^"?([^/,"\n]+)', text, re.MULTILINE))
    names -= {"..", "__pycache__", record.name}
    # Beyond the folder lie its scripts, which name their environment, and maybe its libraries.
    names |= set(re.findall(r"^(\.\./[^,]*\.so[.\d]*),", text, re.MULTILINE))
    return frozenset(Path(os.path.normpath(record.parent / name)) for name in names)
