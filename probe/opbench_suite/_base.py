"""What all the built-in benchmarks share."""

from __future__ import annotations

from typing import Any

import torch

import operator_benchmark as op_bench
from opbench_probe.build import device_model

# CUDA cases are planned on every machine; those of other accelerators, where there is one.
DEVICES = ["cpu", "cuda", *(device for device in ("xpu", "mps") if device_model(device))]


class Benchmark(op_bench.TorchBenchmarkBase):
    _traced = True  # TorchScript cannot compile a call to an attribute such as Tensor.half.

    def rand(self, *shape: int, **options: Any) -> torch.Tensor:
        """One of several inputs, each of which gets a backward case of its own."""
        return torch.rand(shape, requires_grad=self.auto_set(), **options)

    def sole_input(self, *shape: int, **options: Any) -> torch.Tensor:
        """The only input, for which `bwdall` and `bwd1` would be the same case."""
        return torch.rand(shape, requires_grad=self._is_backward, **options)

    def writable(self, tensor: torch.Tensor) -> torch.Tensor:
        """The input of an operator that may be in place, which autograd refuses on a leaf."""
        in_place = self.module_name().endswith("_")
        return tensor.clone() if in_place and tensor.requires_grad else tensor
