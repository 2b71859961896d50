"""Factorisations of batches of small matrices, and of tall ones."""

from __future__ import annotations

import functools

import torch

from opbench_suite._inputs import Inputs
from opbench_suite._table import kind, shapes

factored = functools.partial(kind, more_dtypes=[torch.float64])


def _tiny(x: Inputs) -> tuple[torch.Tensor]:
    return (x.definite(3, batch=[512]),)


def _batch(x: Inputs) -> tuple[torch.Tensor]:
    return (x.definite(x.by_device(24, 64), batch=[x.by_device(16, 256)]),)


factored("linalg.cholesky linalg.inv linalg.det linalg.lu_factor", "tiny_batch", _tiny)
factored("linalg.eigvalsh linalg.pinv linalg.matrix_exp", "tiny_batch", _tiny, backward=False)
factored("linalg.eigh linalg.eig linalg.svd linalg.qr", "tiny_batch", _tiny, one_answer=False)
factored("linalg.solve", "tiny_batch", lambda x: (*_tiny(x), x.tensor(512, 3, 1)))
factored(
    "linalg.solve_triangular",
    "tiny_batch",
    lambda x: (*_tiny(x), x.tensor(512, 3, 1), {"upper": False}),
)
factored("linalg.cholesky linalg.inv", "batch", _batch, backward=False)
factored("linalg.eigh linalg.svd", "batch", _batch, one_answer=False, backward=False)
factored("linalg.qr", "tall", shapes([2048, 16]), one_answer=False)
factored("linalg.svd", "tall", shapes([2048, 16], full_matrices=False), one_answer=False)
factored("linalg.lstsq", "tall", shapes([2048, 16], [2048, 1], driver="gels"), backward=False)
