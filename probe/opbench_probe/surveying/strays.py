"""Finds the code that the cases have loaded as they ran, and that the survey had not foreseen."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable
from pathlib import Path

from opbench_probe.base.declarations import source_of
from opbench_probe.base.protocol import KEPT_FILES
from opbench_probe.importing import uses
from opbench_probe.importing.distributions import is_in_a_site
from opbench_probe.registering import registry
from opbench_probe.surveying.survey import Survey


def strays(roots: Iterable[str], torch_file: str, operator_libraries: Iterable[str]) -> list[str]:
    """Name it. `roots` are the build's, and the suite's files."""
    known = {path for root in map(Path, roots) for path in (root, root.resolve())}
    near = [*map(Path, sys.path), *(Path(file).parent for file in registry.DECLARING_FILES)]
    # A library from anywhere else is a toolkit's, which torch loads when it first needs it.
    libraries = [path for path in uses.mapped_libraries() if _lies_in(path, near)]
    loaded = [*uses.loaded_packages(registry.DECLARING_FILES), *libraries]
    loaded += map(Path, operator_libraries)
    found = {path for path in loaded if path.exists() and not _lies_in(path, known)}
    if installed := set(filter(is_in_a_site, found)):
        found -= installed - _imported_by_the_users(known, Path(torch_file).parent)
    return sorted({path.name for path in found})


def _imported_by_the_users(known: set[Path], torch: Path) -> set[Path]:
    """Torch, and what it requires, try many packages that happen to be installed."""
    torchs = set(map(_in_its_place, Survey().brought_by(torch)))
    files = [getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]]
    paths = [Path(file) for file in files if isinstance(file, str) and file.endswith(".py")]
    own = [path for path in paths if _lies_in(path, known) and not _lies_in(path, torchs)]
    return set(uses.imported_by("\n".join(map(source_of, own)), []))


def _lies_in(path: Path, roots: Collection[Path]) -> bool:
    return any(one in roots for own in (path, _in_its_place(path)) for one in (own, *own.parents))


def _in_its_place(path: Path) -> Path:
    return Path(str(path).rpartition(KEPT_FILES)[2])
