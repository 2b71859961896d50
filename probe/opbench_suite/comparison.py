"""Comparisons, tests of values, and logic."""

import torch

from opbench_suite._inputs import one, two
from opbench_suite._table import BROADCAST, FLOATS, MODERATE, REALS, family

table = family("lt", dtypes=REALS, backward=False)

table("eq ne lt le gt ge", two, layouts=BROADCAST)
table("isclose", two, layouts=BROADCAST, sides=MODERATE)
# Equal operands, or the first element would settle it.
table("equal allclose", lambda x: (a := x.matrix(), a.clone()), sides=MODERATE)
table("isnan isinf isfinite isposinf isneginf signbit", one, dtypes=FLOATS)
table("isin", lambda x: (x.matrix(), x.tensor(4)), sides=MODERATE)

table = family("lt", dtypes=(torch.bool, torch.float32, torch.int32), backward=False)

table("logical_and", two, layouts=BROADCAST, classic=True)
table("logical_or logical_xor", two, layouts=BROADCAST)
table("logical_not", one)
