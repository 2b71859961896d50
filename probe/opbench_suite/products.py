"""Products of matrices and vectors, and distances between their rows."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs, one, two
from opbench_suite._table import BROADCAST, HEAVIEST, HEAVY, MATRIX, PRODUCT, REALS, WIDE, family

table = family("mm", sides=PRODUCT, autocast=True)


def _batches(x: Inputs) -> tuple[torch.Tensor, ...]:
    return x.tensor(4, x.n // 2, x.n), x.tensor(4, x.n, x.n // 2)


table("bmm", _batches, classic=True)
table("baddbmm", lambda x: (x.tensor(x.n // 2, x.n // 2), *_batches(x)), classic=True)
table("addbmm", lambda x: (x.tensor(x.n // 2, x.n // 2), *_batches(x)))
table("matmul", _batches, layouts=BROADCAST)
table("einsum", lambda x: ("bij,bjk->ik", *_batches(x)))
table("mm", two, dtypes=REALS)
table("addmm", lambda x: (*two(x), x.matrix()))
table("F.linear", lambda x: (*two(x), x.vector()))
table("bilinear", lambda x: (*two(x), x.weight(4, x.n, x.n), x.tensor(4)), sides=HEAVIEST)
table("tensordot", lambda x: (*two(x), 1))
table(
    "_int_mm",
    # cuBLAS takes the second operand only by columns.
    lambda x: (x.tensor(4 * x.n, x.n), x.matrix().t() if x.device == "cuda" else x.matrix()),
    dtypes=[torch.int8],
    layouts=["transposed"],
)
table("kron", lambda x: (x.matrix(), x.tensor(2, 2)), layouts=["strided"])
table("cdist", lambda x: (*two(x), 1.0), dtypes=WIDE, sides=HEAVY)
table("pdist", one, dtypes=WIDE, sides=HEAVY)

table = family("mm", layouts=["strided"])

table("mv", lambda x: (x.matrix(), x.vector()), layouts=MATRIX)
table("addmv", lambda x: (x.vector(), x.matrix(), x.vector()))
table("addr", lambda x: (x.matrix(), x.vector(), x.vector()))
table("outer", lambda x: (x.vector(), x.vector()))
table("dot", lambda x: (x.tensor(x.n**2), x.tensor(x.n**2)))
