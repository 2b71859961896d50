"""Finds the distributions and top-level packages that a suite uses, which make up its build."""

from __future__ import annotations

import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from opbench_probe.base.declarations import DECLARES, MAY_DECLARE, source_of
from opbench_probe.base.protocol import digest
from opbench_probe.importing import neighbours, uses
from opbench_probe.importing.distributions import Distribution, canonical, installed_in
from opbench_probe.importing.first_path import FIRST_PATH
from opbench_probe.importing.sources import ROOT
from opbench_probe.messages.describing import Root, Surveyed
from opbench_probe.registering import registry
from opbench_probe.sheltering.shelter import original_of
from opbench_probe.surveying.contents import LINKED_FROM_BYTES, digests_of, walk

_SYSTEM_FOLDERS = ("proc",), ("sys",), ("dev",)
_CODE_SUFFIXES = ".py", ".pyc"


class Survey:
    """Collects a build's code. Create it at start-up, before a benchmark can load anything."""

    def __init__(self) -> None:
        self._path = [entry for entry in FIRST_PATH if Path(entry) != ROOT]
        self._folders: list[str] = []
        self._torchs_libraries = uses.mapped_libraries()
        self._roots: dict[Path, dict[str, Any]] = {}
        self._distributions: set[Distribution] = set()
        self._declaring: set[Path] = set()
        self._read: set[str] = set()

    def watch_reading(self) -> None:
        """Record each file that Python opens for reading from now on.

        An audit hook cannot be removed, so this probe must not time anything afterwards.
        """

        def note(event: str, arguments: tuple[Any, ...]) -> None:
            is_a_path = event == "open" and not isinstance(arguments[0], int)
            if is_a_path and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
                self._read.add(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100

        sys.addaudithook(note)

    def take(
        self, files: Sequence[str], broken: Sequence[str], packages: Sequence[str], cache: str
    ) -> Surveyed:
        """Describe the build. Call this after the suite's files load, and before any case runs."""
        # This comes first, since the survey itself opens many files.
        read = sorted({Path(original_of(file)) for file in [*self._read]})
        gated = [file for file in files if MAY_DECLARE.search(source_of(Path(file)))]
        declaring = {*registry.DECLARING_FILES, *broken, *gated}
        self._declaring = {Path(file).resolve() for file in declaring}
        self._folders = [f for file in files for f in neighbours.folders_around(Path(file))]
        self._add(sorted(uses.loaded_packages(but=declaring)))
        for file in filter(uses.is_part_of_a_build, map(Path, {*files, *registry.DECLARING_FILES})):
            self._add(uses.imported_by(source_of(file), self._folders))
        installed = [one for entry in self._path for one in installed_in(Path(entry))]
        named = [one for one in installed if one.name in map(canonical, packages)]
        self._add(entry for one in named for entry in sorted(one.entries))
        self._add(self._outside(uses.mapped_libraries() - self._torchs_libraries))
        return Surveyed(
            roots=[self._describe(root, cache) for root in sorted(self._roots)],
            data=digests_of(f"read by {files}", map(str, self._data_among(read)), cache),
            records=sorted(str(one.record) for one in self._distributions),
            executable=sys.executable,
            path=self._path,
            standard=[entry for entry in self._path if uses.is_standard(Path(entry))],
            sites=[s for s in (site.USER_SITE, *site.getsitepackages()) if s in self._path],
            site=os.path.relpath(sysconfig.get_path("purelib", "posix_prefix"), sys.prefix),
            cache_tag=sys.implementation.cache_tag,
            redirected=[str(root) for root in self._roots if self._needs_its_finder(root)],
        )

    def brought_by(self, package: Path) -> set[Path]:
        """Return the paths of a package and all its dependencies, without hashing any file."""
        self._add([package])
        return set(self._roots)

    def _data_among(self, read: list[Path]) -> list[Path]:
        own = (
            p
            for p in read
            if p.parts[1:2] not in _SYSTEM_FOLDERS and p.suffix not in _CODE_SUFFIXES
        )
        return [*filter(Path.is_file, self._outside(filter(uses.is_part_of_a_build, own)))]

    def _needs_its_finder(self, root: Path) -> bool:
        """Say whether `root` is an editable install that cannot be found through `sys.path`."""
        if str(root.parent) in (*self._path, *self._folders):
            return False
        return root in uses.imported_by(f"import {root.name.partition('.')[0]}", [])

    def _outside(self, paths: Iterable[Path]) -> list[Path]:
        roots = {*self._roots, *(root.resolve() for root in self._roots)}
        return sorted(p for p in paths if p.exists() and roots.isdisjoint([p, *p.parents]))

    def _add(self, roots: Iterable[Path]) -> None:
        for root in roots:
            is_known = not self._roots.keys().isdisjoint([root, *root.parents])
            if is_known or not root.exists() or root.resolve() in self._declaring:
                continue
            owners = [one for one in installed_in(root.parent) if root in one.entries]
            if owners:
                self._add_installed(root, owners)
            else:
                self._add_own(root)

    def _add_installed(self, root: Path, owners: list[Distribution]) -> None:
        """Add a whole distribution and its requirements, which it may import only later."""
        # Several distributions may share one namespace package.
        name = owners[0].name if len(owners) == 1 else root.name
        version = owners[0].version if len(owners) == 1 else ""
        files, _ = walk(str(root), hidden=True)
        self._roots[root] = {"part": name, "version": version, "installed": True, "files": files}
        for owner in (owner for owner in owners if owner not in self._distributions):
            self._distributions.add(owner)
            there = [one for entry in reversed(self._path) for one in installed_in(Path(entry))]
            by_name = {one.name: one for one in there}
            needed = [by_name[name] for name in owner.requirements() if name in by_name]
            for one in owner, *needed:
                for entry in filter(uses.is_part_of_a_build, sorted(one.entries)):
                    if entry not in self._roots and entry.exists():
                        beside = installed_in(one.record.parent)
                        self._add_installed(entry, [d for d in beside if entry in d.entries])

    def _add_own(self, root: Path) -> None:
        """Add code that no installer has recorded, and everything that its source imports."""
        files, passed_over = walk(str(root))
        sources = {file: source_of(Path(file)) for file in files if file.endswith(".py")}
        declaring = {
            file
            for file, source in sources.items()
            if root.is_dir()
            and (Path(file).resolve() in self._declaring or DECLARES.search(source))
        }
        self._roots[root] = {
            "part": root.name.partition(".")[0],
            "version": "",
            "installed": False,
            "files": [file for file in files if file not in declaring],
            "passed_over": [*passed_over, *declaring],
        }
        code = "\n".join(source for file, source in sources.items() if file not in declaring)
        self._add(uses.imported_by(code, self._folders))

    def _describe(self, root: Path, cache: str) -> Root:
        found, start = self._roots[root], len(str(root)) - len(root.name)
        files = digests_of(str(root), found["files"], cache, found["installed"])
        content = digest(sorted((file[start:], own) for file, own in files.items()))
        large = [file for file in files if os.path.getsize(file) >= LINKED_FROM_BYTES]  # noqa: PTH202
        described = {"files": files, "linkable": large if found["installed"] else []}
        return Root(**{"passed_over": [], **found, **described}, path=str(root), content=content)
