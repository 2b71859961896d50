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

# The length of the pattern of gradients. It is prime, so that the pattern does not repeat in step
# with a tensor's rows.
_PERIOD = 1009


class Backward(NamedTuple):
    """The arguments of a `torch.autograd.grad` call that runs only a benchmark's backward.

    `seeds` are the `grad_outputs`. Unlike `output.sum().backward()`, the call includes no reduction
    to a scalar and no accumulation into `.grad`.
    """

    outputs: list[torch.Tensor]
    inputs: list[torch.Tensor]
    seeds: list[torch.Tensor]

    def call(self) -> Call:
        options = {"grad_outputs": self.seeds, "retain_graph": True, "allow_unused": True}
        return functools.partial(torch.autograd.grad, self.outputs, self.inputs, **options)

    def clocked(self) -> Callable[[], int] | None:
        """Return a function that runs the backward and returns the nanoseconds spent in the graph.

        The time runs from the start of the first node to the end of the last. It excludes what
        `torch.autograd.grad` spends on checking its arguments and starting the engine. Return None
        if the graph has no node, as when the operator returns its input unchanged.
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

        # Start from a scalar whose backward supplies the seeds. Passing them as `grad_outputs`
        # would make torch import SymPy.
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
    """Run `forward` once and return its backward, or None if there is no gradient to compute.

    No gradient is computed for the tensors in `leave_out`, unless that would leave none at all.
    """
    computed = [(t, t.grad_fn) for t in tensors_in(benchmark) if t.grad_fn is not None]
    outputs = [tensor for tensor in result_tensors(forward()) if tensor.requires_grad]
    # An input that forward overwrote in place is now a result, so the search of the graph must not
    # stop at it.
    inputs = _graph_inputs(outputs, [t for t, node in computed if t.grad_fn is node])
    inputs = [t for t in inputs if not any(t is other for other in leave_out)] or inputs
    return Backward(outputs, inputs, [*map(torch.ones_like, outputs)]) if inputs else None


def weights_for(count: int, start: int = 0) -> torch.Tensor:
    """Return `count` values of a fixed pattern, from index `start`, to use as `grad_outputs`.

    A check of outputs cannot use ones, since the gradient of softmax would then be all zeros. The
    values lie in [0.5, 1.5) and use no random generator, so they are the same in every build.
    """
    return _period().roll(-start % _PERIOD).repeat(count // _PERIOD + 1)[:count]


@functools.cache
def _period() -> torch.Tensor:
    weights = [0.5 + n**3 % _PERIOD / _PERIOD for n in range(_PERIOD)]
    return torch.tensor(weights, dtype=torch.float32, device="cpu")


def _nodes(outputs: list[torch.Tensor], ends: set[Any]) -> set[Any]:
    """Return the autograd nodes that the outputs lead to, stopping before the nodes in `ends`."""
    found: set[Any] = set()
    pending: list[Any] = [output.grad_fn for output in outputs]
    while pending:
        if (node := pending.pop()) is not None and node not in ends and node not in found:
            found.add(node)
            pending += [parent for parent, _ in node.next_functions]
    return found


def leaves_behind(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """Return the leaf tensors that a backward pass from these tensors would reach."""
    return _graph_inputs([tensor for tensor in tensors if tensor.grad_fn], [])


def _graph_inputs(outputs: list[torch.Tensor], computed: list[torch.Tensor]) -> list[torch.Tensor]:
    """Return the tensors that the outputs' graph starts from.

    These are leaves, or tensors in `computed`: inputs that the benchmark's `init` made from leaves.
    """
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
