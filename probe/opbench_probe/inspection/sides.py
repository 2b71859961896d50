"""Calls a variant and its reference on the same inputs, and sets their results side by side."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from opbench_probe.backward import find_backward
from opbench_probe.inspection.errors import Errors, Value, errors_of
from opbench_probe.inspection.outputs import weights_for
from opbench_probe.inspection.tf32 import uses_tf32
from opbench_probe.profiling import profiled
from opbench_probe.restoring import version_of
from opbench_probe.seeding import generator_states, seed_all
from opbench_probe.tensors import describe_inputs, tensors_in
from opbench_probe.workload import Call, Workload

Change = tuple[torch.Tensor, torch.Tensor]  # An input, and the values that it is to have.
OfInputs = list[tuple[torch.Tensor, Value]]


class Side(NamedTuple):
    call: Call
    inputs: list[torch.Tensor]

    @property
    def roots(self) -> list[torch.Tensor]:
        """The inputs that can be written to, with its base for each view."""
        roots = tensors_in([t if t._base is None else t._base for t in self.inputs])
        dense = (
            t for t in roots if t.layout == torch.strided and not getattr(t, "is_nested", False)
        )
        return [t for t in dense if not t.is_quantized and (0 not in t.stride() or t.numel() < 2)]


class Results(NamedTuple):
    outputs: list[Value]
    gradients: OfInputs
    written: OfInputs  # The inputs that it has changed, and does not return.


class Unchecked(Exception):
    pass


class Sides:
    def __init__(self, work: Workload, own: Side, reference: Side) -> None:
        self.work, self.own, self.reference = work, own, reference
        self._originals = {id(t): (t, t.detach().clone()) for t in own.roots + reference.roots}
        self._written: dict[Call, list[torch.Tensor]] = {}
        self._filled: list[torch.Tensor] = []  # The inputs in which the reference has its result.
        self.is_random = self._tf32 = False
        if work.device.startswith("cuda"):
            names = [profiled(s.call, work.device, work.reset).operators for s in (own, reference)]
            self._tf32 = uses_tf32(work.device, names[0] + names[1])

    @property
    def only_form(self) -> bool:
        return self.is_random or not getattr(self.work.benchmark, "opbench_check_values", True)

    def given(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._originals.get(id(tensor), (tensor, tensor))[1]

    def twins(self, tensor: torch.Tensor, among: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Find the tensor itself, or else those that stand for it: a layer's own equal weights."""
        shared = {*map(id, self.reference.inputs)} & {*map(id, self.own.inputs)}
        others = (one for one in among if id(one) not in shared)
        itself = [one for one in among if one is tensor]
        return itself or [one for one in others if _equal(self.given(one), self.given(tensor))]

    def results(self, side: Side, changes: Sequence[Change] = (), seed: str = "") -> Results:
        self.put_back(changes)
        seed_all(seed, self.work.device != "cpu")
        states, nodes = generator_states(self.work.device), [t.grad_fn for t in side.inputs]
        versions = [version_of(root) for root in side.roots]
        result = side.call()
        if side is self.reference:
            self.is_random |= generator_states(self.work.device) != states
        outputs = tensors_in(_as_tensors(result))
        if not changes:
            # An empty tensor may hold an earlier call's very result, so equal values prove nothing.
            filled = self._filled if side is self.own and not outputs else []
            self._written[side.call] = [
                t
                for t, version in zip(side.roots, versions)
                if version_of(t) != version or not _equal(t, self.given(t)) or self.twins(t, filled)
            ]
        written = self._written[side.call]
        outputs = outputs or written  # It leaves its work in its inputs, or in their gradients.
        if side is self.reference:
            self._filled = [t for t in written if any(t is output for output in outputs)]
        returned = {id(t if t._base is None else t._base) for t in outputs}
        leaves = [(t, t.grad) for t in side.inputs if t.is_leaf]
        found = Results(
            [*map(Value.of, outputs)],
            [(leaf, Value.of(gradient)) for leaf, gradient in leaves if gradient is not None],
            [(tensor, Value.of(tensor)) for tensor in written if id(tensor) not in returned],
        )
        if not self.work.seeds:
            return found
        if any(t.grad_fn is not node for t, node in zip(side.inputs, nodes)):
            raise Unchecked("it overwrites an input that needs a gradient")
        return found._replace(gradients=_gradients(side, result))

    def errors(self, own: Results, expected: Results) -> Errors:
        if (count := len(own.outputs)) != len(expected.outputs):
            return Errors(None, f"result has {count} tensors in place of {len(expected.outputs)}")
        errors = Errors()
        for number, pair in enumerate(zip(own.outputs, expected.outputs), 1):
            name = f"output {number}" if count > 1 else "output"
            errors = errors.joined(errors_of(name, *pair, self.only_form, self._tf32))
        of_gradients = self._of_inputs("gradient for", own.gradients, expected.gradients)
        if expected.gradients and of_gradients is None:
            raise Unchecked("its gradients are those of other tensors than the reference's")
        of_writes = self._of_inputs("update of", own.written, expected.written)
        return errors.joined(of_gradients or Errors()).joined(of_writes or Errors())

    def _of_inputs(self, what: str, own: OfInputs, expected: OfInputs) -> Errors | None:
        """Return None if the variant has none of those inputs."""
        left, found = [*own], []
        for tensor, value in expected:
            name = f"{what} {describe_inputs([tensor])}"
            if twins := self.twins(tensor, [one for one, _ in left]):
                place = next(n for n, (one, _) in enumerate(left) if one is twins[0])
                found.append(errors_of(name, left.pop(place)[1], value, self.only_form, self._tf32))
            elif self.twins(tensor, self.own.inputs) and bool(value.numbers.any()):
                found.append(Errors(None, f"{name} is missing"))
        return functools.reduce(Errors.joined, found) if found else None

    def put_back(self, changes: Sequence[Change] = ()) -> None:
        self.work.reset()
        for tensor, values in (*self._originals.values(), *changes):
            tensor.data.copy_(values)  # No version counter tells a cache of it.
            if tensor.is_leaf and tensor.grad is not None:
                tensor.grad = None


def _as_tensors(result: Any) -> object:
    if isinstance(result, (bool, int, float)) or hasattr(result, "__array_interface__"):
        return torch.as_tensor(result, device="cpu")
    if isinstance(result, (list, tuple, dict)):
        return [*map(_as_tensors, result.values() if isinstance(result, dict) else result)]
    return result


def _gradients(side: Side, result: object) -> OfInputs:
    if not (backward := find_backward(side.inputs, lambda: result, [])):
        return []
    for seed in backward.seeds:  # With ones, the gradient of softmax would be all zeros.
        seed.copy_(weights_for(seed.numel()).view(seed.shape))
    found: Any = backward.call()()
    order = {id(tensor): number for number, tensor in enumerate(side.inputs)}
    pairs = sorted(zip(backward.inputs, found), key=lambda pair: order.get(id(pair[0]), len(order)))
    return [(tensor, Value.of(gradient)) for tensor, gradient in pairs if gradient is not None]


def _equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    with suppress(RuntimeError):
        is_alike = (one.shape, one.dtype, one.device) == (other.shape, other.dtype, other.device)
        return is_alike and (torch.equal(one, other) or torch.allclose(one, other, 0, 0, True))
    return False
