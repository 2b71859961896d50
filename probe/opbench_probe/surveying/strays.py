"""Finds strays: code that the cases loaded while running, and that the build's survey missed."""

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
    """Name the loaded packages and libraries that are outside `roots`.

    `roots` are the top-level paths of the surveyed build, and the suite's files. An installed
    package counts only if code other than torch's imports it.
    """
    known = {path for root in map(Path, roots) for path in (root, root.resolve())}
    near = [*map(Path, sys.path), *(Path(file).parent for file in registry.DECLARING_FILES)]
    # A library in any other folder belongs to a toolkit such as CUDA, which torch loads on demand.
    libraries = [path for path in uses.mapped_libraries() if _lies_in(path, near)]
    loaded = [*uses.loaded_packages(registry.DECLARING_FILES), *libraries]
    loaded += map(Path, operator_libraries)
    found = {path for path in loaded if path.exists() and not _lies_in(path, known)}
    if installed := set(filter(is_in_a_site, found)):
        found -= installed - _imported_by_the_users(known, Path(torch_file).parent)
    return sorted({path.name for path in found})


def _imported_by_the_users(known: set[Path], torch: Path) -> set[Path]:
    """Return what the known, loaded modules import, leaving out torch and its requirements.

    Those try to import many optional packages, which are loaded only because they are installed.
    """
    torchs = set(map(_original_path, Survey().brought_by(torch)))
    files = [getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]]
    paths = [Path(file) for file in files if isinstance(file, str) and file.endswith(".py")]
    own = [path for path in paths if _lies_in(path, known) and not _lies_in(path, torchs)]
    return set(uses.imported_by("\n".join(map(source_of, own)), []))


def _lies_in(path: Path, roots: Collection[Path]) -> bool:
    return any(one in roots for own in (path, _original_path(path)) for one in (own, *own.parents))


def _original_path(path: Path) -> Path:
    return Path(str(path).rpartition(KEPT_FILES)[2])
