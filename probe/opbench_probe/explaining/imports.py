"""Writes the lines that import the libraries and load the custom operators a reproducer calls."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from opbench_probe.base.declarations import source_of
from opbench_probe.base.protocol import KEPT_FILES
from opbench_probe.importing import neighbours
from opbench_probe.importing.sources import origin_of
from opbench_probe.importing.uses import is_part_of_a_build
from opbench_probe.messages.explaining import Recording
from opbench_probe.registering import registry
from opbench_probe.runtime.devices import targets_imports

_CUSTOM = re.compile(r"torch\.ops\.(?!(?:aten|prims?|quantized)\.)\w+\.")
_REGISTER_NOTHING = ("torch", "numpy", "triton", "operator_benchmark")


def imports_for(lines: Recording, file: Path) -> list[str]:
    """Return the import lines for a recording of a case in the benchmark file `file`.

    The modules in `lines.imports` are always imported. If the recording calls a custom operator,
    the benchmark file's imports are added too, since one of them may register that operator.
    """
    found, source = [f"import {name}" for name in targets_imports()], source_of(file)
    is_custom = any(_CUSTOM.search(line) for line in (*lines.setup, *lines.restore, *lines.call))
    of_the_file = [*_imported(source)] if is_custom else []
    of_the_file = [name for name in of_the_file if name.partition(".")[0] not in _REGISTER_NOTHING]
    for name in dict.fromkeys([*lines.imports, *of_the_file]):
        origin = origin_of(getattr(sys.modules.get(name), "__dict__", {}))
        if origin and is_part_of_a_build(Path(origin)) and origin not in registry.DECLARING_FILES:
            depth = name.count(".") + (1 if origin.endswith("__init__.py") else 0)
            original_path = Path(origin.rpartition(KEPT_FILES)[2])
            folder = str(original_path.parents[depth])
            if folder in neighbours.folders_around(file) or file.is_relative_to(folder):
                found.append(f"import sys; sys.path.append({folder!r})")
            found.append(f"import {name}")
    if is_custom and re.search(r"\bload(_library|_inline)?\(", source):
        found += [
            f"torch.ops.load_library({path!r})" for path in sorted(torch.ops.loaded_libraries)
        ]
    return [*dict.fromkeys(found)]


def _imported(source: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
