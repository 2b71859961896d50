"""Builds a call that runs a benchmark's backward and nothing else."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from time import perf_counter_ns
from typing import Any, NamedTuple

import torch

from opbench_probe.runtime.results import result_tensors
from opbench_probe.runtime.tensors import tensors_in
from opbench_probe.runtime.workload import Call

_PERIOD = 1009  # A prime, so that it lines up with no tensor's rows.


class Backward(NamedTuple):
    """It reduces nothing to a scalar and adds nothing to `.grad`."""

    outputs: list[torch.Tensor]
    inputs: list[torch.Tensor]
    seeds: list[torch.Tensor]

    def call(self) -> Call:
        options = {"grad_outputs": self.seeds, "retain_graph": True, "allow_unused": True}
        return functools.partial(torch.autograd.grad, self.outputs, self.inputs, **options)

    def clocked(self) -> Callable[[], int] | None:
        """Return a call that tells the time from its graph's first node to the end of its last.

        That leaves out what `torch.autograd.grad` takes to check its arguments and to start the
        engine. It is None if the operator only hands its input on, and so has no node.
        """
        ends = {tensor.grad_fn for tensor in self.inputs} - {None}
        last = [
            node
            for node in _nodes(self.outputs, ends)
            if any(p in ends or hasattr(p, "variable") for p, _ in node.next_functions)
        ]
        if not last:
            return None
        marks, seeds = [0, 0], tuple(self.seeds)

        def start(_: object) -> None:
            marks[0] = marks[0] or perf_counter_ns()

        def stop(*_: object) -> None:
            marks[1] = perf_counter_ns()

        # A scalar stands before the outputs. Handed gradients, torch would first import SymPy.
        class Root(torch.autograd.Function):
            @staticmethod
            def forward(*_: Any) -> torch.Tensor:
                return torch.zeros((), device="cpu")

            @staticmethod
            def backward(*_: Any) -> tuple[torch.Tensor, ...]:
                marks[0] = 0
                return seeds

        for output in self.outputs:
            output.register_hook(start)
        for node in last:
            node.register_hook(stop)
        with torch.enable_grad():
            root = Root.apply(*self.outputs)  # type: ignore[no-untyped-call]

        def clocked() -> int:
            torch.autograd.grad(root, self.inputs, retain_graph=True, allow_unused=True)
            return marks[1] - marks[0]

        return clocked


def find_backward(
    benchmark: object, forward: Call, leave_out: list[torch.Tensor]
) -> Backward | None:
    """Run `forward` once. Return None if there is no gradient to compute.

    `leave_out` holds only if another gradient remains.
    """
    computed = [(t, t.grad_fn) for t in tensors_in(benchmark) if t.grad_fn is not None]
    outputs = [tensor for tensor in result_tensors(forward()) if tensor.requires_grad]
    # An input that forward overwrote has become a result, and the walk must pass through it.
    inputs = _graph_inputs(outputs, [t for t, node in computed if t.grad_fn is node])
    inputs = [t for t in inputs if not any(t is other for other in leave_out)] or inputs
    return Backward(outputs, inputs, [*map(torch.ones_like, outputs)]) if inputs else None


def weights_for(count: int, start: int = 0) -> torch.Tensor:
    """Return gradients to start from in a check. With ones, that of softmax would be all zeros.

    They lie in [0.5, 1.5), in no order, and are the same in every build: no generator is asked.
    """
    return _period().roll(-start % _PERIOD).repeat(count // _PERIOD + 1)[:count]


@functools.cache
def _period() -> torch.Tensor:
    weights = [0.5 + n**3 % _PERIOD / _PERIOD for n in range(_PERIOD)]
    return torch.tensor(weights, dtype=torch.float32, device="cpu")


def _nodes(outputs: list[torch.Tensor], ends: set[Any]) -> set[Any]:
    """Return the graph's nodes, from the outputs down to those ends."""
    found: set[Any] = set()
    pending: list[Any] = [output.grad_fn for output in outputs]
    while pending:
        if (node := pending.pop()) is not None and node not in ends and node not in found:
            found.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return found


def leaves_behind(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """Return the leaves that a backward from these would reach."""
    return _graph_inputs([tensor for tensor in tensors if tensor.grad_fn], [])


def _graph_inputs(outputs: list[torch.Tensor], computed: list[torch.Tensor]) -> list[torch.Tensor]:
    """Where the graph starts: at leaves, or at inputs that `init` computed from leaves."""
    inputs = [output for output in outputs if output.grad_fn is None]
    pending: list[Any] = [output.grad_fn for output in outputs]
    seen = {None}
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable"):
            inputs.append(node.variable)
        elif made_in_init := [tensor for tensor in computed if tensor.grad_fn is node]:
            inputs += made_in_init
        else:
            pending += [parent for parent, _ in reversed(node.next_functions)]
    return inputs
