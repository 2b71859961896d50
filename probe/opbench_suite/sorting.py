"""Sorting, selection and search."""

from opbench_suite._inputs import along_rows, one
from opbench_suite._table import COSTLY, REALS, WIDE, family

table = family("sort", dtypes=REALS, sides=COSTLY, distinct=True)

table("argsort", along_rows, classic=True, backward=False)
table("unique", one, classic=True, backward=False)
table("topk", lambda x: (x.matrix(), x.n // 8), classic=True)
table("sort median nanmedian mode", along_rows)
table("kthvalue", lambda x: (x.matrix(), x.n // 4))
table("quantile", lambda x: (x.matrix(), 0.3, 1), dtypes=WIDE)

table = family("sort", dtypes=REALS, sides=COSTLY, backward=False)

table("searchsorted", lambda x: (x.matrix().sort().values, x.matrix()), layouts=())
table("bucketize", lambda x: (x.matrix(), x.vector().sort().values), layouts=())
table("unique_consecutive", lambda x: (x.matrix().sign(),), layouts=())
