"""Declares the classic benchmarks' configs and operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

import operator_benchmark as op_bench
from opbench_probe.runtime.failures import Unsupported

Configs = list[Sequence[dict[str, Any]]]


def short(names: str, rows: Iterable[Sequence[Any]], **axes: Iterable[Any]) -> Configs:
    return op_bench.config_list(
        attr_names=names.split(), attrs=rows, cross_product_configs=axes, tags=["short"]
    )


def long(**axes: Iterable[Any]) -> Configs:
    return op_bench.cross_product_configs(**axes, tags=["long"])


def operators(names: Iterable[str]) -> list[dict[str, Any]]:
    """Build an op list from names of functions in `torch`, or else of methods of `Tensor`."""
    return [{"op_name": name, "op_func": _function(name)} for name in names]


def both_directions(
    configs: Configs,
    benchmark: type[op_bench.TorchBenchmarkBase],
    ops: Sequence[Mapping[str, Any]] | None = None,
) -> None:
    """Declare forward, and backward for the configs whose dtypes can have gradients."""
    differentiable = [
        config
        for config in configs
        if all(
            value.is_floating_point
            for entry in config
            for value in entry.values()
            if isinstance(value, torch.dtype)
        )
    ]
    if ops is None:
        op_bench.generate_pt_test(configs, benchmark)
        op_bench.generate_pt_gradient_test(differentiable, benchmark)
    else:
        op_bench.generate_pt_tests_from_op_list(ops, configs, benchmark)
        op_bench.generate_pt_gradient_tests_from_op_list(ops, differentiable, benchmark)


def _function(name: str) -> Callable[..., Any]:
    for owner in (torch, torch.Tensor):
        function = getattr(owner, name, None)
        if callable(function):  # torch.half is a dtype, and Tensor.half the operator.
            return function  # type: ignore[no-any-return]

    def missing(*_: object) -> None:
        raise Unsupported(f"torch {torch.__version__} has no {name}")

    return missing
