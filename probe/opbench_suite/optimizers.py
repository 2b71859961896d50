"""Optimizers' steps, in the fused forms that are handed all their state."""

from __future__ import annotations

import torch

from opbench_suite._inputs import Inputs
from opbench_suite._table import MODERATE, WIDE, family

table = family("_fused_adam_", layouts=(), sides=MODERATE, backward=False)

_STEP = {"lr": 0.01, "weight_decay": 0.01, "maximize": False}
_ADAM = {**_STEP, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
_ADAGRAD = {**_STEP, "lr_decay": 0.0, "eps": 1e-10}
_SGD = {**_STEP, "momentum": 0.9, "dampening": 0.0, "nesterov": False, "is_first_step": False}


def _state(x: Inputs, moments: int) -> list[list[torch.Tensor]]:
    """Parameters, gradients and moments."""
    return [x.matrices() for _ in range(2 + moments)]


def _counters(x: Inputs) -> list[torch.Tensor]:
    return [torch.tensor(10.0, device=x.device) for _ in range(8)]


table("_fused_adam_ _fused_adamw_", lambda x: (*_state(x, 2), [], _counters(x), _ADAM))
table("_fused_adagrad_", lambda x: (*_state(x, 1), _counters(x), _ADAGRAD))
# In 16 bits, torch 2.13 leaves the parameters as they were on the CPU, and spoils the momentum.
table("_fused_sgd_", lambda x: (*_state(x, 1), _SGD), dtypes=WIDE)
