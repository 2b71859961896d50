"""Names that users type, and what to say when one is wrong. No torch is imported here."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

# Each with the way in which operator_benchmark writes it.
MODES = {"eager": "Eager", "jit": "JIT", "compile": "Compile"}
FRAMEWORKS = {"pytorch": "PyTorch", "caffe2": "Caffe2"}


def split_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def unknown(kind: str, name: str, valid: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name.lower(), sorted(set(valid)), n=5, cutoff=0)
    return f"unknown {kind} {name!r}" + (f"; nearest: {', '.join(nearest)}" if nearest else "")
