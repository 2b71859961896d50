"""Caffe2's elementwise sum, for a target that still has Caffe2."""

from __future__ import annotations

from caffe2.python import core

import benchmark_caffe2 as op_bench_c2
from opbench_suite.classic._grids import long, short


class Add(op_bench_c2.Caffe2BenchmarkBase):
    def init(self, M: int, N: int, K: int, dtype: str) -> None:
        self.operands = [self.tensor([M, N, K], dtype) for _ in range(2)]
        self.set_module_name("add")

    def forward(self) -> object:
        return core.CreateOperator("Add", self.operands, "sum")

    def backward(self) -> object:
        return core.CreateOperator("AddGradient", ["sum", *self.operands], ["one", "two"])


configs = short("M N K", [[64, 64, 64], [64, 64, 128]], dtype=["float32"])
configs += long(M=[8, 64, 128], N=[2, 66], K=[1, 64], dtype=["int32", "float32"])
op_bench_c2.generate_c2_test(configs, Add)
op_bench_c2.generate_c2_gradient_test(configs, Add)
