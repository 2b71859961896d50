"""What a benchmark file must be able to import."""

from __future__ import annotations

import re
from pathlib import Path

from opbench_probe.base.declarations import source_of
from opbench_probe.importing import caffe2_modules


def folders_around(path: Path) -> list[str]:
    """Where the file finds its neighbours, and the packages that it lies in."""
    folders = []
    for folder in path.parents:
        folders.append(str(folder))
        if not ((folder / "__init__.py").exists() or _imports(path, folder.name)):
            break
    return folders


def provide_caffe2(path: Path) -> None:
    """A file may import Caffe2 itself before it imports `benchmark_caffe2`."""
    if _imports(path, "caffe2"):
        caffe2_modules.load()


def _imports(path: Path, package: str) -> bool:
    source = source_of(path)
    return bool(re.search(rf"^(from|import) +{re.escape(package)}[ .\n]", source, re.MULTILINE))
