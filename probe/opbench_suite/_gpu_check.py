"""The cases of `opbench check-gpu`. Run as a module, it times them with Triton's do_bench."""

from __future__ import annotations

import functools
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch

import operator_benchmark as op_bench

Kernel = Callable[[torch.Tensor], object]

KERNELS: dict[str, Kernel] = {
    "add": lambda x: x + x,
    "exp": torch.exp,
    "sum": lambda x: x.sum(1),
    "softmax": lambda x: x.softmax(1),
    "copy": lambda x: x.t().contiguous(),
    "mm": lambda x: x[:, :256] @ x[:256],
}
# On a GPU, each takes tens of microseconds or more, and none fits its data into the L2 cache.
_SIZES = {"cuda": 6144, "cpu": 256}
_MANY = 33  # One call more is 3%.


class Kernels(op_bench.TorchBenchmarkBase):
    def init(self, op_func: Kernel, device: str, calls: int) -> None:
        self.kernel, self.inputs = op_func, {"x": _matrix(device)}
        self.calls = range(calls + (calls == _MANY and "PLANTED" in os.environ))

    def forward(self, x: torch.Tensor) -> None:
        for _ in self.calls:
            self.kernel(x)


def _matrix(device: str) -> torch.Tensor:
    return torch.rand(_SIZES[device], _SIZES[device], device=device)


for _calls, _names in (1, list(KERNELS)), (_MANY, ["add", "softmax"]):
    op_bench.generate_pt_tests_from_op_list(
        [{"op_name": name, "op_func": KERNELS[name]} for name in _names],
        op_bench.cross_product_configs(device=list(_SIZES), calls=[_calls], tags=["short"]),
        Kernels,
    )

if __name__ == "__main__":
    from triton.testing import do_bench

    _calls_of = {name: functools.partial(f, _matrix("cuda")) for name, f in KERNELS.items()}
    _times_us = {name: 1e3 * do_bench(f, return_mode="median") for name, f in _calls_of.items()}
    Path(sys.argv[1]).write_text(json.dumps(_times_us))
