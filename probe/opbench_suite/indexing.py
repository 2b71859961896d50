"""Reads and writes by index or by mask."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs, one
from opbench_suite._table import COSTLY, MODERATE, REALS, family

table = family("gather", dtypes=REALS, sides=MODERATE)


def _scattered(x: Inputs) -> tuple[object, ...]:
    return x.matrix(), 1, x.permutation().repeat(x.n, 1), x.matrix()


def _by_row(x: Inputs) -> tuple[object, ...]:
    return x.matrix(), 0, x.permutation(), x.matrix()


table("gather", lambda x: (x.matrix(), 1, x.indices(x.n, x.n)))
table("take_along_dim", lambda x: (x.matrix(), x.indices(x.n, x.n), 1))
table("take", lambda x: (x.matrix(), x.indices(x.n, x.n) * x.n + x.permutation()))
table("index_select", lambda x: (x.matrix(), 0, x.indices(x.n)))
table("index=Tensor.__getitem__", lambda x: (x.matrix(), x.indices(x.n)))
table("index_put", lambda x: (x.matrix(), [x.permutation()], x.matrix()))
table("index_add index_copy", _by_row)
table("index_reduce", lambda x: (*_by_row(x), "amax"))
table("index_fill", lambda x: (x.matrix(), 0, x.permutation()[: x.n // 2], 1))
table("scatter scatter_add", _scattered)
table("scatter_reduce", lambda x: (*_scattered(x), "amax"), sides=COSTLY)
table("put", lambda x: (x.matrix(), x.permutation() * x.n, x.vector()))
table("masked_fill", lambda x: (x.matrix(), x.mask(), 1))
table("masked_select", lambda x: (x.matrix(), x.mask()))
table("masked_scatter", lambda x: (x.matrix(), x.mask(), x.matrix()), sides=COSTLY)
table("select_scatter", lambda x: (x.matrix(), x.vector(), 1, 0))
table("slice_scatter", lambda x: (x.matrix(), x.tensor(x.n, x.n // 2), 1, 0, x.n, 2))
table("diagonal_scatter", lambda x: (x.matrix(), x.vector()))
table("nonzero", one, dtypes=(torch.bool, *REALS), backward=False)
table("F.one_hot", lambda x: (x.indices(x.n), x.n), dtypes=[torch.int64], layouts=())
