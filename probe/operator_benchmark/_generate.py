"""The functions that a file calls to declare its benchmarks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opbench_probe.registering.base_class import TorchBenchmarkBase
from opbench_probe.registering.registry import register

Configs = Sequence[Sequence[Mapping[str, Any]]]
Operators = Iterable[Mapping[str, Any]]


def generate_pt_test(configs: Configs, pt_bench_op: type[TorchBenchmarkBase]) -> None:
    """Time the benchmark's forward on each config."""
    register(configs, pt_bench_op, "forward")


def generate_pt_gradient_test(configs: Configs, pt_bench_op: type[TorchBenchmarkBase]) -> None:
    """Time the benchmark's backward on each config."""
    register(configs, pt_bench_op, "backward")


def generate_pt_tests_from_op_list(
    ops_list: Operators, configs: Configs, pt_bench_op: type[TorchBenchmarkBase]
) -> None:
    """Time the forward of each operator, which `init` receives as `op_func`."""
    for op in ops_list:
        register(configs, pt_bench_op, "forward", op["op_name"], op["op_func"])


def generate_pt_gradient_tests_from_op_list(
    ops_list: Operators, configs: Configs, pt_bench_op: type[TorchBenchmarkBase]
) -> None:
    """Time the backward of each operator, which `init` receives as `op_func`."""
    for op in ops_list:
        register(configs, pt_bench_op, "backward", op["op_name"], op["op_func"])
