"""Operators of one tensor. Inputs lie in [0, 1), which is in the domain of them all."""

from __future__ import annotations

from collections.abc import Callable

import torch

import operator_benchmark as op_bench
from opbench_suite._base import DEVICES, Benchmark
from opbench_suite.classic._grids import both_directions, long, operators, short

_WITH_IN_PLACE_TWIN = """
    abs acos asin atan ceil cos digamma erf erfc exp expm1 floor frac log log10 log1p log2 logit
    neg reciprocal relu round rsqrt sigmoid sign sin sqrt square tan tanh trunc
"""
_SINGLE = """
    clone cosh erfinv half hardshrink lgamma sgn sinh
    bernoulli_ cauchy_ exponential_ normal_ random_ uniform_ zero_
"""
_DIFFERENTIABLE = sorted(
    [name + suffix for name in _WITH_IN_PLACE_TWIN.split() for suffix in ("", "_")]
    + _SINGLE.split()
)
_FORWARD_ONLY = ["argsort", "long", "unique"]


class Unary(Benchmark):
    def init(self, M: int, N: int, device: str, op_func: Callable[..., object]) -> None:
        self.inputs = {"input": self.writable(self.sole_input(M, N, device=device))}
        self.op_func = op_func

    def forward(self, input: torch.Tensor) -> object:
        return self.op_func(input)


configs = short("M N", [[512, 512]], device=DEVICES)
configs += long(M=[256, 1024], N=[256, 1024], device=DEVICES)
both_directions(configs, Unary, operators(_DIFFERENTIABLE))
op_bench.generate_pt_tests_from_op_list(operators(_FORWARD_ONLY), configs, Unary)
