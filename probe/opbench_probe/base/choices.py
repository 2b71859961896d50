"""Option values that users type, and the error for an unknown value. No torch is imported here."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

# Each name maps to its spelling in operator_benchmark's output.
MODES = {"eager": "Eager", "jit": "JIT", "compile": "Compile"}
FRAMEWORKS = {"pytorch": "PyTorch", "caffe2": "Caffe2"}


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def unknown(kind: str, name: str, valid: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name.lower(), sorted(set(valid)), n=5, cutoff=0)
    return f"unknown {kind} {name!r}" + (f"; nearest: {', '.join(nearest)}" if nearest else "")
