"""Reductions, scans and sorts, by the dimension that they run along and its length."""

from __future__ import annotations

import functools

import torch

from opbench_suite._inputs import Inputs
from opbench_suite._table import BFLOAT16, WITH_BFLOAT16, along, kind

kind("sum", "whole", lambda x: (x.scaled(1 << 19),), dtypes=WITH_BFLOAT16)
kind("sum amax var cumsum", "columns", along(0, 1024, 256))
kind("sum amax", "short_rows", along(1, 32768, 4))
kind("sum", "long_rows", along(1, 2, 1 << 17))
kind("cumsum", "long_rows", along(1, 2, 1 << 17), more_dtypes=BFLOAT16)  # Float16 overflows.
kind("sum", "by_channel", along([0, 2, 3], 4, 64, 28, 28))
kind("sum", "widened", along(1, 512, 512, dtype=torch.float32), dtypes=BFLOAT16, more_dtypes=())
kind("sum", "count", lambda x: (x.scaled(1 << 18),), dtypes=[torch.bool], more_dtypes=())
kind("mean", "pixels_channels_last", along([2, 3], 4, 256, 14, 14), layout="channels_last")
kind("linalg.vector_norm", "infinity", lambda x: (x.scaled(1 << 17), float("inf")), backward=False)
kind("linalg.vector_norm", "rows", lambda x: (x.scaled(512, 512), 2, 1))

# In 16 bits the values would have ties, where any index is right.
ranked = functools.partial(kind, distinct=True, more_dtypes=[torch.float64], backward=False)
_TIED = {"dtypes": [torch.float16], "more_dtypes": (), "distinct": False, "one_answer": False}


def _long(x: Inputs, rows: int) -> torch.Tensor:
    return x.tensor(rows, x.by_device(1 << 15, 1 << 23))


def _repeated(x: Inputs, *shape: int, **options: object) -> tuple[object, ...]:
    return x.below(100, *shape).to(x.dtype), options


ranked("argmax", "long_rows", along(1, 4, 50257))
ranked("argmax max", "columns", along(0, 512, 256))
ranked("sort", "long_row", lambda x: (_long(x, 1), 1))
ranked("sort", "short_rows", along(1, 4096, 8))
ranked("sort", "columns", along(0, 256, 64, descending=True))
ranked("topk", "long_rows", lambda x: (_long(x, 2), 50))
ranked("topk", "long_rows_with_ties", lambda x: (_long(x, x.by_device(2, 64)), 50), **_TIED)
ranked("topk", "half", lambda x: (x.scaled(4, 4096), 2048))
ranked("topk", "short_rows", lambda x: (x.scaled(2048, 64), 8), backward=True)
ranked("median", "whole", lambda x: (_long(x, 1),))

integers = functools.partial(kind, dtypes=[torch.int64], more_dtypes=[torch.int32])

integers("sort", "stable_ties", lambda x: _repeated(x, x.by_device(1 << 15, 1 << 23), stable=True))
integers(
    "unique", "counted", lambda x: _repeated(x, 1 << 15, return_inverse=True, return_counts=True)
)
integers("unique", "rows", lambda x: _repeated(x, 256, 3, dim=0))
