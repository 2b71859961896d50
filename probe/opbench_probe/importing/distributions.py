"""Reads the dist-info records of a folder, to find out which distributions are installed there."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    record: Path  # The dist-info folder.
    entries: frozenset[Path]  # The top-level packages, modules and libraries that it installed.
    editable_folder: Path | None = None  # For an editable install, the folder with its code.

    @property
    def made_from(self) -> str | None:
        """The local folder that the distribution was installed from, or None."""
        return _origin_of(self.record)[0]

    def recorded_entries(self) -> frozenset[Path]:
        return _entries(self.record) if (self.record / "RECORD").exists() else frozenset()

    def requirements(self) -> list[str]:
        """Name the distributions that this one requires on any platform, leaving out extras."""
        text = (self.record / "METADATA").read_text(encoding="utf-8", errors="replace")
        lines = re.findall(r"^Requires-Dist: *([\w.-]+)(.*)", text, re.MULTILINE)
        return [canonical(name) for name, rest in lines if not re.search(r"\bextra *==", rest)]


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed_in(folder: Path) -> list[Distribution]:
    """List the distributions whose dist-info is in the folder, including editable installs."""
    try:
        return _installed_in(folder, folder.stat().st_mtime_ns)
    except OSError:
        return []


@functools.cache
def _installed_in(folder: Path, _changed_ns: int) -> list[Distribution]:
    found = []
    for record in sorted(folder.glob("*.dist-info")):
        with contextlib.suppress(OSError):
            name, _, version = record.name.removesuffix(".dist-info").partition("-")
            origin, is_editable = _origin_of(record)
            editable = Path(origin) if origin and is_editable else None
            entries = frozenset() if editable else _entries(record)
            found.append(Distribution(canonical(name), version, record, entries, editable))
    return found


def is_in_a_site(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _origin_of(record: Path) -> tuple[str | None, bool]:
    """Return the folder that a distribution was installed from, and whether it is editable."""
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
        origin = json.loads((record / "direct_url.json").read_bytes())
        return unquote(urlsplit(origin["url"]).path), bool(origin["dir_info"].get("editable"))
    return None, False


def _entries(record: Path) -> frozenset[Path]:
    # A pattern that starts with a line break is found many times faster than one with `^`.
    text = "\n" + (record / "RECORD").read_text(encoding="utf-8", errors="replace")
    names = set(re.findall(r'\n"?([^/,"\n]+)', text))
    names -= {"..", "__pycache__", record.name}
    # Of the files installed outside the folder, keep only shared libraries. Scripts are left out,
    # since they contain their environment's path.
    names |= set(re.findall(r"\n(\.\./[^,]*\.so[.\d]*),", text))
    return frozenset(Path(os.path.normpath(record.parent / name)) for name in names)
