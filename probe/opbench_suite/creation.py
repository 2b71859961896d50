"""Tensors made from nothing but their shape."""

from opbench_suite._inputs import one
from opbench_suite._table import COSTLY, FLOATS, HEAVY, INTEGERS, MATRIX, REALS, WIDE, family

table = family("full", dtypes=REALS, layouts=(), backward=False)

table("arange", lambda x: (0, x.n, 1 / x.n, x.options), dtypes=FLOATS, classic=True)
table("zeros ones eye", lambda x: (x.n, x.n, x.options))
table("full", lambda x: ((x.n, x.n), 3, x.options))
table("zeros_like ones_like", one, layouts=MATRIX)
table("full_like", lambda x: (x.matrix(), 3), layouts=MATRIX)
table("scalar_tensor", lambda x: (3, x.options))
table("linspace", lambda x: (0, 2, x.n**2, x.options))
table("logspace", lambda x: (0, 2, x.n**2, x.options), sides=COSTLY)
table("tril_indices triu_indices", lambda x: (x.n, x.n, x.options), dtypes=INTEGERS)
table(
    "bartlett_window blackman_window hamming_window hann_window kaiser_window",
    lambda x: (x.n**2, x.options),
    dtypes=WIDE,
    sides=HEAVY,
)
