"""Turns the rows of the built-in suite's tables, each a group of similar operators, into cases."""

from __future__ import annotations

import functools
import importlib
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

import operator_benchmark as op_bench
from opbench_probe.runtime.failures import Unsupported
from opbench_probe.workloads.compiling import NoCompiler
from opbench_suite._base import ACCELERATORS, DEVICES, Benchmark
from opbench_suite._inputs import HUGE, SIZES, Inputs

# The first dtype is the operator's usual one.
WIDE = (torch.float32, torch.float64)
HALVES = (torch.bfloat16, torch.float16)
FLOATS = (*WIDE, *HALVES)
INTEGERS = (torch.int32, torch.int64)
REALS = (*FLOATS, *INTEGERS)
USUAL = (torch.float32, *HALVES)
BFLOAT16 = (torch.bfloat16,)
WITH_BFLOAT16 = (torch.float32, *BFLOAT16)

MATRIX = ("transposed", "strided")
BROADCAST = (*MATRIX, "broadcast")
IMAGE = ("channels_last", "strided")

# A matrix's side at the sizes small, medium and large, for operators of rising cost per element.
# They keep a call under about 1 ms at medium and 30 ms at large.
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
_FLEX = "torch.nn.attention.flex_attention"  # `import torch` does not load this module.

Arguments = Callable[[Inputs], Sequence[Any]]


@dataclass(frozen=True)
class Row:
    """What the operators of a row share. docs/benchmarks.md explains the fields."""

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
    # The remaining fields apply only to rows declared with `kind`.
    more_dtypes: Sequence[torch.dtype] = USUAL
    layout: str = "contiguous"
    all_threads: bool = False
    own_mode: str | None = None
    since: str = "0"


class Table(Benchmark):
    def init(
        self,
        op_func: Row,
        device: str,
        size: str = "",
        kind: str = "",
        dtype: torch.dtype | None = None,
        layout: str = "",
        threads: str | None = None,  # opbench itself applies the thread count.
        under: str | None = None,
    ) -> None:
        if self._rehearsing:
            return
        row, dtype = op_func, dtype or op_func.dtypes[0]
        if _release(torch.__version__) < _release(row.since):
            raise Unsupported(
                f"this case needs torch {row.since} or later, and this is torch {torch.__version__}"
            )
        function, layout = resolve(row.path), layout or row.layout
        if self._is_backward and not row.backward_in_torch_1 and torch.__version__.startswith("1."):
            raise Unsupported(f"torch {torch.__version__} has no backward for {row.path}")
        inputs = Inputs(
            size or kind, row.sides, dtype, layout, device, self._is_backward, row.distinct
        )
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
        # A 16-bit dtype has too few values to avoid ties, and with ties several indices are right.
        self.opbench_check_values = row.one_answer and not (row.distinct and dtype in HALVES)

    def forward(self, *arguments: object) -> object:
        return self.op_func(*arguments)

    def test_name(self, **config: Any) -> str:
        words = [f"{v}threads" if k == "threads" else str(v) for k, v in config.items()]
        return "_".join([self.module_name(), *words]).replace("torch.", "")

    @classmethod
    def _is_unsupported(cls, values: Mapping[str, Any], error: Exception) -> bool:
        # Flex attention needs AVX2 on a CPU.
        lacks_a_compiler = isinstance(error, NoCompiler) or "not supported for CPU" in str(error)
        return ("kind" in values and lacks_a_compiler) or super()._is_unsupported(values, error)

    @staticmethod
    def _may_lack_a_kernel(values: Mapping[str, Any]) -> bool:
        return "dtype" in values or "under" in values or values["device"] != "cpu"


def family(key: str, **defaults: Any) -> Callable[..., None]:
    """Return the function `table(names, arguments, **fields)` for one family of operators.

    `key` names the operator that represents the family: only it has `quick` cases, and it gets more
    `short` ones. `defaults` are the default `Row` fields for the family.
    """

    def table(names: str, arguments: Arguments, **fields: Any) -> None:
        for name, row in _rows(names, Row(arguments, key, **{**defaults, **fields})):
            _declare(name, row, [*_grid(name, row)])

    return table


def kind(names: str, label: str, arguments: Arguments, **fields: Any) -> None:
    """Declare the operators `names` on one kind of input, which `label` names.

    The field `dtypes` gives the dtypes of the `short` cases, and `more_dtypes` those that `long`
    adds. On accelerators, the 16-bit dtypes are always `short`.
    """
    for name, row in _rows(names, Row(arguments, "", **{"dtypes": [torch.float32], **fields})):
        _declare(name, row, [*_grid_of_a_kind(label, row)])


def shapes(*operands: list[int], **options: object) -> Arguments:
    """Return a maker of arguments: a tensor of each shape, followed by `options` as keywords."""
    return lambda x: (*(x.tensor(*shape) for shape in operands), options)


def along(dim: object, *shape: int, **options: object) -> Arguments:
    return lambda x: (x.scaled(*shape), dim, options)


def in_models(path: str, shape: str, arguments: Arguments) -> None:
    """Declare an operator at a shape taken from a real model, on accelerators and in 16 bits."""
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
        if first == "flex":
            found: Any = getattr(importlib.import_module(_FLEX), rest)
        else:
            names = (_NAMESPACES.get(first, first) + dot + rest).split(".")
            found = functools.reduce(getattr, names, torch)
    except (AttributeError, ImportError, RuntimeError):
        # `torch.ops` raises RuntimeError before torch 1.13.
        raise Unsupported(f"torch {torch.__version__} has no {path}") from None
    return found  # type: ignore[no-any-return]


def _stored_values(function: Callable[..., Any], *arguments: object) -> object:
    """Call the function, and return the stored values of its sparse COO result.

    Backward starts from a tensor of ones shaped like the result, which cannot be a COO tensor.
    """
    return function(*arguments).coalesce().values()


def _in_inference_mode(function: Callable[..., Any], *arguments: object) -> object:
    with torch.inference_mode():
        return function(*arguments)


def _under_autocast(device: str, function: Callable[..., Any], *arguments: object) -> object:
    with torch.autocast(device):
        return function(*arguments)


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _rows(names: str, row: Row) -> Iterator[tuple[str, Row]]:
    for entry in names.split():
        name, _, path = entry.rpartition("=")
        namespace, _, function = path.rpartition(".")
        yield name or _PREFIXES.get(namespace, "") + function, replace(row, path=path)


def _declare(name: str, row: Row, grid: list[dict[str, Any]]) -> None:
    ops = [{"op_name": name, "op_func": row}]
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


def _grid_of_a_kind(label: str, row: Row) -> Iterator[dict[str, Any]]:
    for dtype, device in itertools.product(
        dict.fromkeys([*row.dtypes, *row.more_dtypes]), row.devices
    ):
        is_short = dtype in row.dtypes or (device != "cpu" and dtype in HALVES)
        point: dict[str, Any] = {"kind": label}
        point |= {} if dtype == row.dtypes[0] == torch.float32 else {"dtype": dtype}
        point |= {"threads": "all"} if row.all_threads and device == "cpu" else {}
        yield {**point, "device": device, "tags": "short" if is_short else "long"}
