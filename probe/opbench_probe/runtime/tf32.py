"""Detects and enables TF32, in which a GPU rounds float32 operands to a 10-bit mantissa."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch

from opbench_probe.runtime.build import tf32_settings

_OPERATORS = {
    "cudnn": re.compile(r"conv(?!ert)|_cudnn_rnn"),
    "matmul": re.compile(r"mm_?$|matmul|linear$|attention"),
}


def uses_tf32(device: str, operators: Iterable[str]) -> bool:
    allowed = tf32_settings().split(",") if device.startswith("cuda") else []
    patterns = [pattern for library, pattern in _OPERATORS.items() if library in allowed]
    return any(pattern.search(name) for name in operators for pattern in patterns)


@contextmanager
def products_in_tf32() -> Iterator[None]:
    matmul = torch.backends.cuda.matmul
    is_new = hasattr(torch.backends.cudnn, "conv")
    name, value = ("fp32_precision", "tf32") if is_new else ("allow_tf32", True)
    before = getattr(matmul, name)
    setattr(matmul, name, value)
    try:
        yield
    finally:
        setattr(matmul, name, before)
