"""Reductions and scans."""

import torch

from opbench_suite._inputs import along_rows, one, two
from opbench_suite._table import BROADCAST, COSTLY, HEAVY, INTEGERS, MODERATE, REALS, WIDE, family

table = family("sum")

table("sum nansum cumsum", along_rows, dtypes=REALS)
table("mean", along_rows)
table("nanmean std var var_mean logsumexp", along_rows, sides=MODERATE)
table("trapezoid", one, sides=MODERATE)
table("amax amin diff", along_rows, dtypes=REALS, sides=MODERATE)
table(
    "aminmax",
    lambda x: (x.matrix(), {"dim": 1}),
    dtypes=REALS,
    backward_in_torch_1=False,
    sides=MODERATE,
)
table("prod cumprod", lambda x: (x.matrix(0.9, 1.1), 1), sides=MODERATE)
table("max min cummax cummin", along_rows, dtypes=REALS, sides=MODERATE, distinct=True)
table("argmax argmin", along_rows, dtypes=REALS, sides=MODERATE, distinct=True, backward=False)
table("all any count_nonzero", along_rows, dtypes=(torch.bool, *REALS), backward=False)
table("logcumsumexp", along_rows, sides=HEAVY)
table("dist", two, layouts=BROADCAST)
table("trace", one, dtypes=(*WIDE, *INTEGERS))
table("cov", one, dtypes=WIDE, sides=COSTLY)
table("renorm", lambda x: (x.matrix(), 2, 0, 1), sides=MODERATE)
table("histc", lambda x: (x.matrix(), 64, -1, 1), dtypes=WIDE, sides=MODERATE, backward=False)
table(
    "histogram",
    lambda x: (x.matrix(), 64),
    dtypes=WIDE,
    sides=MODERATE,
    devices=["cpu"],
    backward=False,
)
table("bincount", lambda x: (x.tensor(x.n**2, low=0),), dtypes=INTEGERS, layouts=["strided"])
