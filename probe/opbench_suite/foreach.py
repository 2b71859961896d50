"""Operators on lists of tensors."""

from opbench_suite._table import COSTLY, MODERATE, REALS, family

table = family("_foreach_add", sides=MODERATE, backward_in_torch_1=False)

table("_foreach_neg _foreach_sqrt _foreach_exp _foreach_norm", lambda x: (x.matrices(),))
table("_foreach_add _foreach_mul", lambda x: (x.matrices(), x.matrices()), dtypes=REALS)
table("_foreach_div", lambda x: (x.matrices(), x.matrices()))
table("_foreach_maximum", lambda x: (x.matrices(), x.matrices()), sides=COSTLY)
table("_foreach_addcmul _foreach_addcdiv _foreach_lerp", lambda x: [x.matrices() for _ in "abc"])
