"""Factorisations, solvers and norms, of well-conditioned matrices."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs, one
from opbench_suite._table import CHEAP, FLOATS, HEAVIEST, HEAVY, MODERATE, REALS, WIDE, family

table = family("linalg_solve", dtypes=WIDE, sides=HEAVY)


def _unpivoted(x: Inputs) -> tuple[torch.Tensor, ...]:
    """Factors, pivots that swap nothing, and a right-hand side."""
    return x.definite(), torch.arange(1, x.n + 1, dtype=torch.int32, device=x.device), x.matrix()


def _reflectors(x: Inputs) -> list[torch.Tensor]:
    return [x.place(part.contiguous()) for part in torch.geqrf(torch.randn(x.n, x.n))]


table(
    "linalg.cholesky linalg.inv linalg.det linalg.slogdet linalg.lu linalg.lu_factor",
    lambda x: (x.definite(),),
)
table("cholesky_inverse linalg.svdvals linalg.eigvalsh linalg.pinv", lambda x: (x.definite(),))
table("linalg.matrix_exp", lambda x: (x.definite(),), sides=HEAVIEST)
table("linalg.ldl_factor linalg.matrix_rank", lambda x: (x.definite(),), backward=False)
table("linalg.matrix_power", lambda x: (x.definite(), 5))
table("linalg.solve", lambda x: (x.definite(), x.matrix()))
table(
    "linalg.lstsq",
    lambda x: (x.definite(), x.matrix(), {"driver": "gels"}),
    backward_in_torch_1=False,
)
table("linalg.solve_triangular", lambda x: (x.definite(), x.matrix(), {"upper": False}))
table("cholesky_solve", lambda x: (x.matrix(), x.definite()))
table("linalg.lu_solve", _unpivoted)
table("linalg.ldl_solve", _unpivoted, backward=False)
table("linalg.householder_product", _reflectors, sides=HEAVIEST)
table("ormqr", lambda x: (*_reflectors(x), x.matrix()), sides=HEAVIEST, backward_in_torch_1=False)

# The signs of vectors, and the order of a general matrix's eigenvalues, are the library's choice.
table("linalg.qr linalg.svd linalg.eigh", lambda x: (x.definite(),), one_answer=False)
table("linalg.eig linalg.eigvals", lambda x: (x.definite(),), sides=HEAVIEST, one_answer=False)
table("geqrf", lambda x: (x.definite(),), one_answer=False, backward=False)

table("linalg.vector_norm linalg.matrix_norm", one, dtypes=FLOATS, sides=CHEAP)
table(
    "linalg.cross", lambda x: [x.tensor(x.n**2 // 4, 3) for _ in "ab"], dtypes=REALS, sides=MODERATE
)
