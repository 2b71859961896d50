"""Turns a row of a family's table into cases."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

import operator_benchmark as op_bench
from opbench_probe.failures import Unsupported
from opbench_suite._base import ACCELERATORS, DEVICES, Benchmark
from opbench_suite._inputs import HUGE, SIZES, Inputs

# The first dtype is the operator's usual one.
WIDE = (torch.float32, torch.float64)
HALVES = (torch.bfloat16, torch.float16)
FLOATS = (*WIDE, *HALVES)
INTEGERS = (torch.int32, torch.int64)
REALS = (*FLOATS, *INTEGERS)

MATRIX = ("transposed", "strided")
BROADCAST = (*MATRIX, "broadcast")
IMAGE = ("channels_last", "strided")

# A matrix's side at each size, by what an element costs. They keep a call under about 1 ms at
# medium and 30 ms at large.
CHEAP = (8, 256, 2048)
MODERATE = (8, 256, 1024)
COSTLY = (8, 128, 512)
PRODUCT = (8, 64, 512)  # Few processors multiply float16 matrices natively.
HEAVY = (8, 64, 256)
HEAVIEST = (8, 32, 128)

_NAMESPACES = {
    "F": "nn.functional",
    "nn": "_C._nn",
    "aten": "ops.aten",
    "quantized": "ops.quantized",
}
_PREFIXES = {
    "sparse": "_sparse_",
    **{n: f"{n}_" for n in ("fft", "linalg", "quantized", "special")},
}

Arguments = Callable[[Inputs], Sequence[Any]]


@dataclass(frozen=True)
class Row:
    """What the operators of a row share. docs/suite.md explains the fields."""

    arguments: Arguments
    key: str
    dtypes: Sequence[torch.dtype] = FLOATS
    layouts: Sequence[str] = MATRIX
    sides: tuple[int, int, int] = CHEAP
    devices: Sequence[str] = tuple(DEVICES)
    backward: bool = True
    backward_in_torch_1: bool = True
    classic: bool = False
    distinct: bool = False
    one_answer: bool = True
    sparse_result: bool = False
    autocast: bool = False
    path: str = ""


class Table(Benchmark):
    def init(
        self,
        op_func: Row,
        size: str,
        device: str,
        dtype: torch.dtype | None = None,
        layout: str = "contiguous",
        threads: str | None = None,  # The harness reads it.
        under: str | None = None,
    ) -> None:
        if self._rehearsing:
            return
        row, dtype = op_func, dtype or op_func.dtypes[0]
        function = resolve(row.path)
        if self._is_backward and not row.backward_in_torch_1 and torch.__version__.startswith("1."):
            raise Unsupported(f"torch {torch.__version__} has no backward for {row.path}")
        inputs = Inputs(size, row.sides, dtype, layout, device, self._is_backward, row.distinct)
        arguments = list(row.arguments(inputs))
        if isinstance(arguments[-1], dict):
            function = functools.partial(function, **arguments.pop())
        if row.sparse_result and self._is_backward:
            function = functools.partial(_stored_values, function)
        if under == "inference_mode":
            function = functools.partial(_in_inference_mode, function)
        elif under == "autocast":
            function = functools.partial(_under_autocast, device, function)
        if torch.is_tensor(arguments[0]):
            arguments[0] = self.writable(arguments[0])
        self.op_func, self.inputs = function, {str(n): a for n, a in enumerate(arguments)}
        # 16 bits hold too few values to keep them distinct, and any of tied indices is right.
        self.opbench_check_values = row.one_answer and not (row.distinct and dtype in HALVES)

    def forward(self, *arguments: object) -> object:
        return self.op_func(*arguments)

    def test_name(self, **config: Any) -> str:
        words = [f"{v}threads" if k == "threads" else str(v) for k, v in config.items()]
        return "_".join([self.module_name(), *words]).replace("torch.", "")

    @staticmethod
    def _may_lack_a_kernel(values: Mapping[str, Any]) -> bool:
        return "dtype" in values or "under" in values or values["device"] != "cpu"


def family(key: str, **defaults: Any) -> Callable[..., None]:
    """A family's `table(names, arguments, **fields)`. `key` is the operator that stands for it."""

    def table(names: str, arguments: Arguments, **fields: Any) -> None:
        row = Row(arguments, key, **{**defaults, **fields})
        for entry in names.split():
            name, _, path = entry.rpartition("=")
            namespace, _, function = path.rpartition(".")
            _declare(name or _PREFIXES.get(namespace, "") + function, replace(row, path=path))

    return table


def in_models(path: str, shape: str, arguments: Arguments) -> None:
    """Declare an operator at one of a model's shapes, on accelerators and in 16 bits."""
    row = Row(arguments, "", HALVES, path=path)
    ops = [{"op_name": path.rpartition(".")[2], "op_func": row}]
    axes = {"size": [shape], "dtype": HALVES, "device": ACCELERATORS, "tags": ["short"]}
    for generate in (
        op_bench.generate_pt_tests_from_op_list,
        op_bench.generate_pt_gradient_tests_from_op_list,
    ):
        generate(ops, op_bench.cross_product_configs(**axes), Table)


def resolve(path: str) -> Callable[..., Any]:
    first, dot, rest = path.partition(".")
    try:
        found: Any = functools.reduce(
            getattr, (_NAMESPACES.get(first, first) + dot + rest).split("."), torch
        )
    except (AttributeError, RuntimeError):  # The latter from torch.ops, before torch 1.13.
        raise Unsupported(f"torch {torch.__version__} has no {path}") from None
    return found  # type: ignore[no-any-return]


def _stored_values(function: Callable[..., Any], *arguments: object) -> object:
    """Backward starts from ones like the result, which a COO tensor cannot be filled with."""
    return function(*arguments).coalesce().values()


def _in_inference_mode(function: Callable[..., Any], *arguments: object) -> object:
    with torch.inference_mode():
        return function(*arguments)


def _under_autocast(device: str, function: Callable[..., Any], *arguments: object) -> object:
    with torch.autocast(device):
        return function(*arguments)


def _declare(name: str, row: Row) -> None:
    ops, grid = [{"op_name": name, "op_func": row}], list(_grid(name, row))
    op_bench.generate_pt_tests_from_op_list(ops, [[values] for values in grid], Table)
    if row.backward:
        plain = [values for values in grid if "under" not in values]
        floating = [[v] for v in plain if v.get("dtype", row.dtypes[0]).is_floating_point]
        op_bench.generate_pt_gradient_tests_from_op_list(ops, floating, Table)


def _grid(name: str, row: Row) -> Iterator[dict[str, Any]]:
    sizes: list[dict[str, Any]] = [{"size": size} for size in SIZES]
    medium = sizes[1]
    points = {
        "quick": sizes if name == row.key else [],
        "short": [] if row.classic else [medium],
        "long": [
            *sizes,
            *({**medium, "dtype": dtype} for dtype in row.dtypes[1:]),
            *({**medium, "layout": layout} for layout in row.layouts),
        ],
    }
    if name == row.key:
        contexts = ["inference_mode", "autocast"] if row.autocast else ["inference_mode"]
        points["short"] = [*sizes, *({**medium, "under": context} for context in contexts)]
    for tag, own in points.items():
        yield from ({**p, "device": device, "tags": tag} for p in own for device in row.devices)
    for device in row.devices if name == row.key else ():
        if device != "cpu":
            yield {"size": HUGE, "device": device, "tags": "short"}
    for tag in ("short", "long") if name == row.key else ("long",):
        yield {"size": "large", "threads": "all", "device": "cpu", "tags": tag}
