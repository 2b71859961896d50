"""The API for writing benchmarks, with the names that PyTorch's operator_benchmark uses."""

from opbench_probe.registering.base_class import TorchBenchmarkBase
from operator_benchmark import benchmark_runner
from operator_benchmark._configs import (
    attr_probs,
    config_list,
    cross_product,
    cross_product_configs,
    generate_configs,
    op_list,
    random_sample_configs,
)
from operator_benchmark._generate import (
    generate_pt_gradient_test,
    generate_pt_gradient_tests_from_op_list,
    generate_pt_test,
    generate_pt_tests_from_op_list,
)
from operator_benchmark._replay import generate_traced_tests
from operator_benchmark._values import get_n_rand_nums, numpy_random, shape_to_string

__all__ = [
    "TorchBenchmarkBase",
    "attr_probs",
    "benchmark_runner",
    "config_list",
    "cross_product",
    "cross_product_configs",
    "generate_configs",
    "generate_pt_gradient_test",
    "generate_pt_gradient_tests_from_op_list",
    "generate_pt_test",
    "generate_pt_tests_from_op_list",
    "generate_traced_tests",
    "get_n_rand_nums",
    "numpy_random",
    "op_list",
    "random_sample_configs",
    "shape_to_string",
]
