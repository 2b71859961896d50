"""Look-ups in a table of vectors."""

from opbench_suite._table import COSTLY, MODERATE, family

table = family("embedding")

table("F.embedding", lambda x: (x.indices(x.n), x.matrix()))
table("F.embedding_bag", lambda x: (x.indices(x.n // 4, 8), x.matrix()), sides=MODERATE)
table(
    "embedding_renorm_", lambda x: (x.matrix(), x.indices(x.n), 1, 2), sides=COSTLY, backward=False
)
