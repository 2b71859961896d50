"""Makes available what a benchmark file expects to import: nearby modules, and Caffe2."""

from __future__ import annotations

import re
from pathlib import Path

from opbench_probe.base.declarations import source_of
from opbench_probe.importing import caffe2_modules


def folders_around(path: Path) -> list[str]:
    """List the folders that must be on `sys.path` for the file's local imports to work.

    These are the file's own folder and, if the file is in a package, each folder up to the one that
    contains the top-level package.
    """
    folders = []
    for folder in path.parents:
        folders.append(str(folder))
        if not ((folder / "__init__.py").exists() or _imports(path, folder.name)):
            break
    return folders


def provide_caffe2(path: Path) -> None:
    """Load Caffe2 or its stubs if the file imports `caffe2`, which it may do before all else."""
    if _imports(path, "caffe2"):
        caffe2_modules.load()


def _imports(path: Path, package: str) -> bool:
    source = source_of(path)
    return bool(re.search(rf"^(from|import) +{re.escape(package)}[ .\n]", source, re.MULTILINE))
