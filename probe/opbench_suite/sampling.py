"""Random numbers, and the layers that draw them."""

import torch

from opbench_suite._inputs import one
from opbench_suite._table import COSTLY, HEAVY, IMAGE, INTEGERS, MODERATE, REALS, WIDE, family

table = family("randn", sides=MODERATE)

table("Tensor.bernoulli_ Tensor.normal_ Tensor.uniform_ Tensor.random_", one, classic=True)
table("Tensor.exponential_", one, sides=COSTLY, classic=True)
# Its tails overflow float16.
table("Tensor.cauchy_", one, dtypes=(*WIDE, torch.bfloat16), sides=COSTLY, classic=True)
table("Tensor.log_normal_", one, sides=COSTLY)
table("Tensor.geometric_", lambda x: (x.matrix(), 0.5), sides=COSTLY)
table("poisson", lambda x: (x.positive(),), sides=HEAVY)
table("_standard_gamma", lambda x: (x.positive(),), dtypes=WIDE, sides=HEAVY)
table("native_dropout alpha_dropout", lambda x: (x.matrix(), 0.5, True))
table("feature_dropout", lambda x: (x.image(), 0.5, True), layouts=IMAGE)
table("rrelu", lambda x: (x.matrix(), 0.1, 0.3, True), dtypes=(*WIDE, torch.bfloat16))

table = family("randn", sides=MODERATE, backward=False)

table("rand randn", lambda x: (x.n, x.n, x.options), layouts=())
table("randint", lambda x: (100, (x.n, x.n), x.options), dtypes=INTEGERS, layouts=())
table("randperm", lambda x: (x.n**2, x.options), dtypes=INTEGERS, layouts=())
table("rand_like randn_like", one)
table("randint_like", lambda x: (x.matrix(), 100), dtypes=REALS)
table("multinomial", lambda x: (x.probabilities(), 4), sides=COSTLY)
table(
    "binomial",
    lambda x: (x.place(torch.randint(4, 20, (x.n, x.n))), x.probabilities()),
    dtypes=WIDE,
    sides=HEAVY,
)
