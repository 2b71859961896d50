"""Loss functions, and the distances that they use."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs, two
from opbench_suite._table import BROADCAST, COSTLY, HEAVY, MODERATE, WIDE, family

table = family("cross_entropy_loss", sides=MODERATE)


def _signs(x: Inputs, *shape: int) -> torch.Tensor:
    return (x.indices(*shape) % 2 * 2 - 1).to(x.dtype)


def _labels(x: Inputs) -> torch.Tensor:
    """Two for each row; -1 ends them."""
    return torch.nn.functional.pad(x.indices(x.n, 2), (0, x.n - 2), value=-1)


def _transcribed(x: Inputs) -> tuple[object, ...]:
    scores = x.place(torch.randn(x.n, 4, x.n // 4).log_softmax(2))
    return scores, x.indices(4, x.n // 4) % (x.n // 4 - 1) + 1, [x.n] * 4, [x.n // 4] * 4


table("F.mse_loss F.l1_loss F.smooth_l1_loss F.huber_loss", two)
table("F.cosine_similarity F.pairwise_distance", two, layouts=BROADCAST)
table(
    "F.binary_cross_entropy",
    lambda x: (x.probabilities(), x.probabilities().detach()),
    sides=COSTLY,
)
table(
    "F.binary_cross_entropy_with_logits F.poisson_nll_loss",
    lambda x: (x.matrix(), x.probabilities().detach()),
)
table(
    "F.kl_div",
    lambda x: (x.matrix(-2, -1), x.matrix(0.05, 0.25).detach(), {"reduction": "batchmean"}),
)
table("F.gaussian_nll_loss", lambda x: (*two(x), x.positive()))
table("F.nll_loss cross_entropy_loss=F.cross_entropy", lambda x: (x.matrix(), x.indices(x.n)))
table("F.multi_margin_loss", lambda x: (x.matrix(), x.indices(x.n)), dtypes=WIDE)
table("F.multilabel_margin_loss", lambda x: (x.matrix(), _labels(x)), dtypes=WIDE, sides=COSTLY)
table("F.soft_margin_loss F.hinge_embedding_loss", lambda x: (x.matrix(), _signs(x, x.n, x.n)))
table("F.margin_ranking_loss", lambda x: (*two(x), _signs(x, x.n, x.n)))
table("F.cosine_embedding_loss", lambda x: (*two(x), _signs(x, x.n)))
table("F.triplet_margin_loss", lambda x: (*two(x), x.matrix()))
table("F.ctc_loss", _transcribed, dtypes=WIDE, sides=HEAVY)
