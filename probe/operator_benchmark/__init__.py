"""The API in which benchmarks are written, under the names of PyTorch's operator_benchmark."""

from operator_benchmark import benchmark_runner
from operator_benchmark._base import TorchBenchmarkBase
from operator_benchmark._configs import config_list, cross_product_configs, op_list
from operator_benchmark._generate import (
    generate_pt_gradient_test,
    generate_pt_gradient_tests_from_op_list,
    generate_pt_test,
    generate_pt_tests_from_op_list,
)

__all__ = [
    "TorchBenchmarkBase",
    "benchmark_runner",
    "config_list",
    "cross_product_configs",
    "generate_pt_gradient_test",
    "generate_pt_gradient_tests_from_op_list",
    "generate_pt_test",
    "generate_pt_tests_from_op_list",
    "op_list",
]
