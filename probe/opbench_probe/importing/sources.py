"""Redirects paths in the working tree to a commit's files, in a target built from that commit.

The benchmark files themselves still come from the working tree. Whatever they import from the
repository, add to `sys.path` or find through `__file__` comes from the commit. No torch is imported
here.
"""

from __future__ import annotations

import functools
import json
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Mapping
from importlib import machinery
from pathlib import Path
from types import ModuleType
from typing import Any

from opbench_probe.base.protocol import SOURCE_FILES, SOURCE_NOTE, SUITE_FOLDERS
from opbench_probe.importing.distributions import is_in_a_site
from opbench_probe.sheltering.shelter import original_of

ROOT = Path(__file__).absolute().parents[2]  # The folder that holds the probe's packages.


def redirect() -> None:
    """Redirect imports and the current folder, if this target was built from a commit."""
    if not working_tree():
        return
    plain = sys.path_hooks[-1]

    def hook(folder: str) -> Any:
        if finder := finder_for(folder, plain):
            return finder
        raise ImportError(f"{folder} is outside the working tree, or holds benchmarks")

    sys.path_hooks.insert(0, hook)
    sys.path_importer_cache.clear()
    # Otherwise the baseline and the candidate would overwrite each other's compiled extensions.
    os.environ["TORCH_EXTENSIONS_DIR"] = str(Path(sys.prefix, "extensions"))
    if Path(here := in_this_build(Path.cwd())).is_dir():
        os.chdir(here)


def in_this_build(path: str | Path) -> str:
    """Map a path in the working tree to the commit's files. Other paths are returned unchanged."""
    relative = in_the_working_tree(path)
    return str(path if relative is None else Path(sys.prefix, SOURCE_FILES, relative))


def finder_for(folder: str, make: Callable[[str], Any]) -> Any:
    """Return an import finder that serves a working-tree folder from the commit's files.

    Return None for a folder that is outside the working tree or holds benchmarks. `make` creates an
    ordinary finder for a folder.
    """
    relative = in_the_working_tree(folder)
    if relative is None or _holds_benchmarks(relative):
        return None  # Like the benchmarks, their helper modules come from the working tree.
    return _BuiltFirst(make(in_this_build(folder)))


def _holds_benchmarks(folder: Path) -> bool:
    named = (in_the_working_tree(own) for own in json.loads(os.environ.get(SUITE_FOLDERS, "[]")))
    if any(own and folder.is_relative_to(own) for own in named):
        return True
    return any(map(is_named_for_benchmarks, folder.parts))


def is_named_for_benchmarks(folder: str) -> bool:
    return bool(re.fullmatch(r"bench(es|marks?)?", folder))


def packages_of_benchmarks(file: Path) -> dict[str, str]:
    """Map the name of each benchmark folder above the file to that folder's parent.

    If such a folder is imported as a package, it must come from the working tree, like the
    benchmark file, and not from the commit.
    """
    folders = file.parents if in_the_working_tree(file) is not None else ()
    own = (f for f in folders if (path := in_the_working_tree(f)) and _holds_benchmarks(path))
    return {folder.name: str(folder.parent) for folder in own}


def origin_of(module: Mapping[str, Any]) -> str | None:
    """Return the file that a module was read from, given its globals."""
    file = module.get("__opbench_origin__") or module.get("__file__")
    return original_of(file) if isinstance(file, str) else None


def place(module: ModuleType, origin: str) -> None:
    """If `origin` is in the working tree, set the module's `__file__` to the commit's version."""
    if (there := in_this_build(origin)) != origin:
        vars(module).update(__file__=there, __opbench_origin__=origin)


class _BuiltFirst(machinery.FileFinder):
    """Finds modules in a commit's source, but prefers a package installed from that source.

    Only the installed package has its compiled extensions.
    """

    def __init__(self, of_source: Any) -> None:
        super().__init__(of_source.path)
        self._of_source = of_source

    def find_spec(
        self, fullname: str, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        spec: machinery.ModuleSpec | None = self._of_source.find_spec(fullname, target)
        if spec and "." not in fullname:
            return machinery.PathFinder.find_spec(fullname, [sysconfig.get_path("platlib")]) or spec
        return spec


@functools.cache
def _note() -> dict[str, Any]:
    note = Path(sys.prefix, SOURCE_NOTE)
    return dict(json.loads(note.read_bytes())) if note.exists() else {}


def working_tree() -> Path | None:
    """Return the repository's root if this target was built from one of its commits, else None."""
    return Path(_note()["working_tree"]) if _note() else None


def in_the_working_tree(path: str | Path) -> Path | None:
    """Return the path relative to the repository's root, or None if it is not the repository's."""
    if not (tree := working_tree()) or not (full := Path(path).resolve()).is_relative_to(tree):
        return None
    # Environments, opbench's cache, the temporary folder and other projects may be inside the
    # working tree without belonging to the repository.
    others = sys.prefix, sys.base_prefix, str(ROOT), *_note().get("lent", ())
    homes = (Path(home).resolve() for home in others)
    is_foreign = any(full.is_relative_to(home) for home in homes if home.is_relative_to(tree))
    return None if is_foreign or is_in_a_site(full) else full.relative_to(tree)
