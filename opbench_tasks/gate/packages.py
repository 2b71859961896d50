"""Finds the Python packages and projects in a commit or working tree, from its files alone."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePath

from opbench_probe.base.declarations import source_of
from opbench_probe.importing.distributions import canonical
from opbench_tasks.gate.change import Tree

_EMPTY_FILE = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"  # Git's object id of an empty file.
# For each kind of project file, a pattern that finds the project's name.
_NAMES = {
    "pyproject.toml": re.compile(
        r"""^\[(?:project|tool\.poetry)\](?s:.*?)^name *= *["']([\w.-]+)""", re.M
    ),
    "setup.cfg": re.compile(r"^name *= *([\w.-]+)", re.M),
    "setup.py": re.compile(r"""setup\((?s:.*?)\bname *= *["']([\w.-]+)"""),
}


class Packages:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def named(self, name: str) -> list[PurePath]:
        """List the paths of the top-level packages or modules with this folder or file name."""
        return [*self._sources.get(name, ())]

    def originals_of(self, root: Path) -> Iterator[PurePath]:
        """Yield the tree's packages of which the installed package at `root` appears to be a copy.

        They have the same name, and more than half of their source files also exist under `root`.
        """
        for package, files in self._sources.get(root.name, {}).items():
            shared = [file for file in files if (root / file.relative_to(package)).exists()]
            if 2 * len(shared) > len(files):
                yield package

    @cached_property
    def projects(self) -> dict[PurePath, str | None]:
        """Map each project's folder to its name, or to None if its build computes the name."""
        found: dict[PurePath, str | None] = {}
        for name in (name for name in self._tree.files.ids if name.endswith(tuple(_NAMES))):
            if pattern := _NAMES.get((file := PurePath(name)).name):
                said = pattern.search(source_of(self._tree.source / file))
                found[file.parent] = canonical(said[1]) if said else found.get(file.parent)
        return found

    @cached_property
    def _sources(self) -> dict[str, dict[PurePath, list[PurePath]]]:
        """The source files of each top-level package or module, by its name and then its path."""
        ids = self._tree.files.ids
        found: dict[str, dict[PurePath, list[PurePath]]] = defaultdict(lambda: defaultdict(list))
        for name in (name for name in ids if name.endswith(".py") and ids[name] != _EMPTY_FILE):
            file = root = PurePath(name)
            while root.parent.name and f"{root.parent}/__init__.py" in ids:
                root = root.parent
            found[root.name][root].append(file)
        return found
