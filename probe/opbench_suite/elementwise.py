"""Arithmetic on each element."""

import torch

from opbench_suite._inputs import one, two
from opbench_suite._table import BROADCAST, COSTLY, INTEGERS, MODERATE, REALS, WIDE, family

table = family("maximum")

table("abs neg sign sgn square", one, dtypes=REALS, classic=True)
table("ceil floor frac round trunc sin cos tan atan tanh exp expm1", one, classic=True)
table("sinh cosh", one, sides=MODERATE, classic=True)
table("acos asin", lambda x: (x.matrix(-0.9, 0.9),), classic=True)
table("log log10 log1p log2 reciprocal rsqrt sqrt", lambda x: (x.positive(),), classic=True)
table("clamp", lambda x: (x.matrix(), -0.5, 0.5), classic=True)
table("exp2 deg2rad nan_to_num", one)
table("asinh sinc frexp", one, sides=COSTLY)
table("atanh", lambda x: (x.matrix(-0.9, 0.9),), sides=COSTLY)
table("acosh", lambda x: (x.matrix(1.5, 4),), sides=COSTLY)
table("clamp_min clamp_max", lambda x: (x.matrix(), 0), dtypes=REALS)
table("angle conj_physical", lambda x: (x.complex(),), dtypes=WIDE, sides=COSTLY)
table("bitwise_not", one, dtypes=INTEGERS)

table = family("maximum", layouts=BROADCAST)

table("add", two, dtypes=REALS, classic=True)
table("div", lambda x: (x.matrix(), x.positive()), dtypes=REALS, classic=True)
table("addcmul", lambda x: (*two(x), x.matrix()), dtypes=REALS, classic=True)
table("where", lambda x: (x.mask(), *two(x)), dtypes=REALS, sides=MODERATE, classic=True)
table("mul sub rsub", two, dtypes=REALS)
table("maximum minimum fmax fmin", two, dtypes=REALS, sides=MODERATE)
table("copysign ldexp", two, sides=MODERATE)
table("atan2 hypot logaddexp logaddexp2", lambda x: (x.matrix(), x.positive()), sides=COSTLY)
table("pow xlogy", lambda x: (x.positive(), x.positive()), sides=COSTLY)
table(
    "fmod remainder",
    lambda x: (x.matrix(), x.positive()),
    dtypes=REALS,
    sides=MODERATE,
    backward_in_torch_1=False,
)
table(
    "floor_divide heaviside",
    lambda x: (x.matrix(), x.positive()),
    dtypes=REALS,
    sides=MODERATE,
    backward=False,
)
table("nextafter", two, backward_in_torch_1=False)
table("lerp addcdiv", lambda x: (*two(x), x.positive()))
table("complex polar", lambda x: (x.positive(), x.matrix()), dtypes=WIDE, sides=COSTLY)
table("bitwise_and bitwise_or bitwise_xor", two, dtypes=(*INTEGERS, torch.bool))
table(
    "bitwise_left_shift bitwise_right_shift",
    lambda x: (x.positive(), x.positive()),
    dtypes=INTEGERS,
)
table("gcd lcm", two, dtypes=INTEGERS, sides=COSTLY)
