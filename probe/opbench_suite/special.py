"""Special functions."""

from opbench_suite._inputs import one
from opbench_suite._table import BROADCAST, CHEAP, COSTLY, HEAVY, WIDE, family

table = family("special_erfcx", sides=COSTLY)

table("erf erfc", one, sides=CHEAP, classic=True)
table("erfinv logit", lambda x: (x.probabilities(),), classic=True)
table("digamma lgamma", lambda x: (x.positive(),), classic=True)
table("i0 special.i0e special.ndtr", one)
table("special.i1 special.i1e special.erfcx special.log_ndtr", one, dtypes=WIDE)
table("special.entr", lambda x: (x.probabilities(),))
table("special.ndtri", lambda x: (x.probabilities(),), dtypes=WIDE)
table("polygamma", lambda x: (2, x.positive()), sides=HEAVY)
table("mvlgamma", lambda x: (x.matrix(2, 4), 2), sides=HEAVY)
table("special.xlog1py", lambda x: (x.matrix(), x.positive()), layouts=BROADCAST)

# These have a gradient for their second operand only.
table = family("special_erfcx", layouts=BROADCAST, sides=HEAVY)

table("igamma igammac", lambda x: (x.positive().detach(), x.positive()))
table("special.zeta", lambda x: (x.matrix(2, 4).detach(), x.positive()), dtypes=WIDE)

table = family("special_erfcx", dtypes=WIDE, sides=COSTLY, backward=False)

table("special.airy_ai", lambda x: (x.matrix(-8, 8),), sides=HEAVY)
table(
    """special.bessel_j0 special.bessel_j1 special.bessel_y0 special.bessel_y1
    special.modified_bessel_i0 special.modified_bessel_i1 special.modified_bessel_k0
    special.modified_bessel_k1 special.scaled_modified_bessel_k0 special.scaled_modified_bessel_k1
    special.spherical_bessel_j0""",
    lambda x: (x.matrix(0.5, 8),),
)
table(
    """special.chebyshev_polynomial_t special.chebyshev_polynomial_u special.chebyshev_polynomial_v
    special.chebyshev_polynomial_w special.shifted_chebyshev_polynomial_t
    special.shifted_chebyshev_polynomial_u special.shifted_chebyshev_polynomial_v
    special.shifted_chebyshev_polynomial_w special.hermite_polynomial_h
    special.hermite_polynomial_he special.laguerre_polynomial_l special.legendre_polynomial_p""",
    lambda x: (x.probabilities(), 5),
)
