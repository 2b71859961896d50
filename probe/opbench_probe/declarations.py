"""Tells from a file's text how it declares its benchmarks. No torch is imported here."""

from __future__ import annotations

import functools
import re
from pathlib import Path

LOOKED_FOR = (
    "opbench looks for a function under @opbench.benchmark, a call of operator_benchmark's "
    "generate_pt_test or its like, a function under triton.testing.perf_report, and calls of "
    "do_bench or of torch.utils.benchmark.Timer"
)
_CALL = r"(@(opbench\.)?benchmark\b|[\w.]*generate_(pt|c2|traced)_\w+\()"
MAY_DECLARE = re.compile(_CALL)  # As where the hardware is.
DECLARES = re.compile(f"^{_CALL}", re.MULTILINE)
_OUR_APIS = re.compile(
    r"^\s*(from|import) .*\b(opbench(_\w+)?|operator_benchmark|benchmark_caffe2)\b", re.MULTILINE
)
_TIMERS = re.compile(r"\b(do_bench\w*|perf_report)\b|\bTimer\(")
_IMPORTED = re.compile(r"^\s*(?:from|import) +([\w.]+)", re.MULTILINE)


def source_of(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:  # Whoever imports it will say so.
        return ""


@functools.cache
def is_script(file: Path) -> bool:
    """Say whether it times things itself, or through a helper, and so must run as `__main__`."""
    if _OUR_APIS.search(source := source_of(file)):
        return False
    imported = _IMPORTED.findall(source)
    helpers = (file.parent / f"{name.strip('.').replace('.', '/')}.py" for name in imported)
    texts = source, *map(source_of, helpers)
    return any(map(_TIMERS.search, texts)) or any("bench" in name for name in imported)
