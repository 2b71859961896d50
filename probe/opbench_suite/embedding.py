"""Look-ups in a table of vectors."""

from opbench_suite._table import COSTLY, MODERATE, family

table = family("embedding")

table("F.embedding", lambda x: (x.indices(x.n), x.matrix()))
# Its weights need a gradient, as a layer's do, or forward would take a kernel for inference.
table(
    "F.embedding_bag",
    lambda x: (x.indices(x.n // 4, 8), x.matrix().requires_grad_()),
    sides=MODERATE,
)
table(
    "embedding_renorm_", lambda x: (x.matrix(), x.indices(x.n), 1, 2), sides=COSTLY, backward=False
)
