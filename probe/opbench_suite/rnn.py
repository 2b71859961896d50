"""Recurrent cells, and the layers that run them over a sequence."""

from __future__ import annotations

from typing import Any

import torch

from opbench_suite._inputs import Inputs
from opbench_suite._table import PRODUCT, family

table = family("lstm_cell", sides=PRODUCT, autocast=True)


def _cell(x: Inputs, gates: int, *steps: int) -> list[object]:
    """Input, state, weights and biases. With `steps`, those of one layer."""
    batch = x.n // 4
    inputs = x.tensor(*steps, batch, x.n)
    state = [x.tensor(*[1] * len(steps), batch, x.n) for _ in range(2 if gates == 4 else 1)]
    weights = [x.weight(gates * x.n, x.n) for _ in "ih"] + [x.tensor(gates * x.n) for _ in "ih"]
    return [inputs, state if gates == 4 else state[0], *weights]


def _in_one_buffer(weights: list[Any], gates: int) -> list[Any]:
    """cuDNN would otherwise copy them there on every call, which no layer of torch.nn does."""
    kind, width = {1: torch.nn.RNN, 3: torch.nn.GRU, 4: torch.nn.LSTM}[gates], weights[0].shape[1]
    layer = kind(width, width, device=weights[0].device, dtype=weights[0].dtype)
    own = [*layer.requires_grad_(False).parameters()]
    for parameter, weight in zip(own, weights):
        parameter.copy_(weight.detach()).requires_grad_(weight.requires_grad)
    return own


def _layer(x: Inputs, gates: int) -> list[object]:
    inputs, state, *weights = _cell(x, gates, 4)
    if x.device == "cuda":
        weights = _in_one_buffer(weights, gates)
    # Biased, one layer, no dropout, training if there is a backward, one way, time first.
    return [inputs, state, weights, True, 1, 0.0, x.grad, False, False]


table("rnn_tanh_cell rnn_relu_cell", lambda x: _cell(x, 1))
table("gru_cell", lambda x: _cell(x, 3))
table("lstm_cell", lambda x: _cell(x, 4))
table("rnn_tanh", lambda x: _layer(x, 1), sides=(8, 48, 256))
table("gru", lambda x: _layer(x, 3), sides=(8, 48, 256))
table("lstm", lambda x: _layer(x, 4), sides=(8, 48, 256))
