"""Sparse matrices."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs
from opbench_suite._table import MATRIX, MODERATE, REALS, WIDE, family

table = family("_sparse_mm", dtypes=WIDE, layouts=(), sides=MODERATE)


def _mostly_zeros(x: Inputs) -> tuple[torch.Tensor]:
    return (x.place(x.sparse().to_dense()),)


def _uncoalesced(x: Inputs) -> tuple[torch.Tensor]:
    count = x.n**2 // 16
    matrix = torch.sparse_coo_tensor(x.indices(2, count), x.tensor(count), (x.n, x.n))
    return (matrix.detach().requires_grad_(x.grad),)


table("sparse.mm", lambda x: (x.sparse(), x.tensor(x.n, 16)), layouts=MATRIX)
table("sparse.addmm", lambda x: (x.tensor(x.n, 16), x.sparse(), x.tensor(x.n, 16)), layouts=MATRIX)
table("sparse.sum Tensor.to_dense", lambda x: (x.sparse(),), dtypes=REALS)
table("sparse.softmax sparse.log_softmax", lambda x: (x.sparse(), 1), sparse_result=True)
table("Tensor.coalesce", _uncoalesced, dtypes=REALS, sparse_result=True)
table("Tensor.to_sparse", _mostly_zeros, dtypes=REALS, layouts=MATRIX, sparse_result=True)
table(
    "Tensor.to_sparse_csr", _mostly_zeros, dtypes=REALS, layouts=MATRIX, backward_in_torch_1=False
)
table(
    "Tensor.sparse_mask",
    lambda x: (x.matrix(), x.sparse().detach()),
    dtypes=REALS,
    layouts=MATRIX,
    sparse_result=True,
)
table("hspmm", lambda x: (x.sparse(), x.tensor(x.n, 16)), sparse_result=True, backward=False)
table(
    "smm",
    lambda x: (x.sparse(), x.tensor(x.n, 16)),
    devices=["cpu"],
    sparse_result=True,
    backward=False,
)
