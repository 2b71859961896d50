"""Declares the benchmarks in a trace, the file that `opbench trace` writes."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from opbench_probe.base.protocol import digest
from opbench_probe.registering.base_class import TorchBenchmarkBase
from opbench_probe.registering.registry import register
from opbench_probe.tracing.literals import device_of, tagged
from opbench_probe.tracing.replay import find_operator, make_inputs, short_name
from opbench_probe.tracing.trace_file import FORMAT, TracedCall

_SHAPES_IN_A_NAME = 3


@dataclass(frozen=True)
class _Operator:
    """A traced call and its count, passed as `op_func`.

    They are not values of the config, so that a case keeps its id when its count changes.
    """

    call: TracedCall
    calls_per_step: int


class Replay(TorchBenchmarkBase):
    def init(self, op_func: _Operator, **_: str) -> None:
        if self._rehearsing:
            return
        op = find_operator(op_func.call)
        self.inputs, self.keywords = make_inputs(op_func.call)
        self.op = functools.partial(op, **self.keywords) if self.keywords else op

    def forward(self, *inputs: Any) -> Any:
        return self.op(*inputs)

    def test_name(self, **config: Any) -> str:
        return "_".join(filter(None, [self.module_name(), *config.values()]))


def generate_traced_tests(*, format: int, calls: Iterable[Sequence[Any]]) -> None:
    """Declare a benchmark for each row of `calls`.

    A row holds a count, an operator's name, and dicts of the positional and the keyword arguments.
    """
    if format != FORMAT:
        raise ValueError(f"the trace has format {format!r}, not {FORMAT}: upgrade opbench")
    for row in calls:
        if [type(field) for field in row] != [int, str, dict, dict] or row[0] < 1:
            raise ValueError(
                "a row of a trace must hold a count above 0, an operator's name and two dicts of "
                f"arguments, but this row is {row!r}"
            )
        call = TracedCall(*row)
        values = {
            "shapes": _main_shapes(call),
            "arguments": digest(*call[1:])[:8],
            "device": device_of(call.positional, call.keywords),
            "tags": "short",
        }
        op = _Operator(call, call.calls)
        register([[values]], Replay, "forward", short_name(call.operator), op)


def _main_shapes(call: TracedCall) -> str:
    shapes = [tensor[2] for tensor in tagged(call.positional, "tensor")]
    shapes = shapes[:_SHAPES_IN_A_NAME] or [call.positional.get("size", [])]
    return "_".join("x".join(map(str, shape)) for shape in shapes if shape)
