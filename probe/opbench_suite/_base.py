"""The base class of the built-in benchmarks, and the devices that they declare cases for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch

import operator_benchmark as op_bench
from opbench_probe.runtime.devices import devices_to_plan

DEVICES = devices_to_plan()
ACCELERATORS = DEVICES[1:]
_NO_KERNEL = re.compile(
    r"not implemented for|Could not run|(not|n't|only) (currently )?support|Unsupported input type"
    r"|one of the following scalar types|Tried to use AMP"
)


class Benchmark(op_bench.TorchBenchmarkBase):
    _traced = True  # TorchScript cannot compile a call to an attribute such as Tensor.half.

    def rand(self, *shape: int, **options: Any) -> torch.Tensor:
        """Make a random input that gets a backward case of its own, such as `bwd1`."""
        return torch.rand(shape, requires_grad=self.auto_set(), **options)

    def sole_input(self, *shape: int, **options: Any) -> torch.Tensor:
        """Make the only input. It skips `auto_set`, since `bwdall` and `bwd1` would be the same."""
        return torch.rand(shape, requires_grad=self._is_backward, **options)

    def writable(self, tensor: torch.Tensor) -> torch.Tensor:
        """Clone the input if the operator is in-place, since autograd forbids that on a leaf."""
        in_place = self.module_name().endswith("_")
        return tensor.clone() if in_place and tensor.requires_grad else tensor

    @classmethod
    def _is_unsupported(cls, values: Mapping[str, Any], error: Exception) -> bool:
        """Say whether the error means that the back end lacks this operator or dtype."""
        return cls._may_lack_a_kernel(values) and bool(_NO_KERNEL.search(str(error)))

    @staticmethod
    def _may_lack_a_kernel(values: Mapping[str, Any]) -> bool:
        return bool(values.get("device", "cpu") != "cpu")
