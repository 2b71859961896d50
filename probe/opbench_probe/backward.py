"""Builds a call that runs a benchmark's backward and nothing else."""

from __future__ import annotations

import functools
from typing import Any

import torch

from opbench_probe.restoring import Call
from opbench_probe.tensors import tensors_in


def backward_call(
    benchmark: torch.nn.Module, forward: Call, leave_out: list[torch.Tensor]
) -> functools.partial[Any] | None:
    """Run `forward` once. The call reduces nothing to a scalar and adds nothing to `.grad`.

    `leave_out` holds only if another gradient remains. None if there is none to compute.
    """
    computed = [(t, t.grad_fn) for t in tensors_in(benchmark) if t.grad_fn is not None]
    outputs = [tensor for tensor in tensors_in(forward()) if tensor.requires_grad]
    # An input that forward overwrote has become a result, and the walk must pass through it.
    inputs = _graph_inputs(outputs, [t for t, node in computed if t.grad_fn is node])
    inputs = [t for t in inputs if not any(t is other for other in leave_out)] or inputs
    if not inputs:
        return None
    seeds = [torch.ones_like(output) for output in outputs]
    return functools.partial(
        torch.autograd.grad,
        outputs,
        inputs,
        grad_outputs=seeds,
        retain_graph=True,
        allow_unused=True,
    )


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
