"""Checks a variant against the reference: on the given inputs, and on each one changed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from opbench_probe.backward import find_backward
from opbench_probe.functions.calls import CallBenchmark
from opbench_probe.inspection.errors import Errors, Value, errors_of
from opbench_probe.inspection.outputs import weights_for
from opbench_probe.instance import ready
from opbench_probe.registry import Config
from opbench_probe.seeding import generator_states, seed_all
from opbench_probe.tensors import describe_inputs, tensors_in
from opbench_probe.workload import Call, Workload

_MOST_CHANGED = 4  # Inputs.
# The first keeps signs, orders and ranges. A normalisation does not feel it, and gets the second.
_CHANGES: list[Callable[[torch.Tensor], torch.Tensor]] = [
    lambda values: values * 0.625 if values.is_floating_point() or values.is_complex() else values,
    lambda values: values.flip([*range(values.dim())]),
]


class _Side(NamedTuple):
    call: Call
    inputs: list[torch.Tensor]


class _Results(NamedTuple):
    outputs: list[Value]
    gradients: list[tuple[torch.Tensor, Value]]  # Each with its input.


class _Unchecked(Exception):
    pass


def agreement(work: Workload, config: Config, reference: str) -> dict[str, Any]:
    """Return the columns that tell how the variant agrees. It is the very one that was timed."""
    benchmark, is_apart = work.benchmark, False
    own = _Side(work.forwards[0], tensors_in(benchmark))
    work.reset()
    if reference == config.variant:
        other = own._replace(call=work.forwards[1])
    elif is_apart := not benchmark._shares_inputs:
        built: CallBenchmark = ready(replace(config, variant=reference))
        other = _Side(built.forward, tensors_in(built))
    else:
        call = benchmark.variants()[reference]
        other = _Side(call, benchmark.inputs_of(call))
    try:
        check, errors, note = _Check(work, own, other, is_apart).run()
    except _Unchecked as why:
        check, errors, note = None, Errors(), str(why)
    return {
        "output_check": "differs" if errors.fault else check,
        "output_change": errors.fault or note,
        "largest_error": errors.largest,
    }


class _Check:
    def __init__(self, work: Workload, own: _Side, reference: _Side, is_apart: bool) -> None:
        self._work, self._own, self._reference, self._is_apart = work, own, reference, is_apart
        every = [tensor for side in (own, reference) for tensor in _roots(side.inputs)]
        self._originals = {id(tensor): (tensor, tensor.detach().clone()) for tensor in every}
        self._is_random = False
        self._outs: dict[Call, list[torch.Tensor]] = {}  # What each call has written to.

    def run(self) -> tuple[str, Errors, str | None]:
        expected = self._results(self._reference)
        found = self._results(self._own)
        if self._is_apart and bool(found.gradients) != bool(expected.gradients):
            raise _Unchecked("only one of the two runs a backward")
        errors = self._errors(found, expected)
        theirs, mine = _roots(self._reference.inputs), _roots(self._own.inputs)
        if errors.fault and self._is_apart:
            lacks = (
                any(not self._twins(t, b) for t in a) for a, b in [(theirs, mine), (mine, theirs)]
            )
            if all(lacks):
                return "other inputs", Errors(), "it makes other inputs than the reference"
        if errors.fault:
            return "differs", errors, None
        if self._is_random or not getattr(self._work.benchmark, "opbench_check_values", True):
            return "same form", errors, "its values may rightly differ"
        if errors.largest is None:
            raise _Unchecked("the reference gives no number to compare")
        followed, stale = 0, Errors()
        for tensor, later in self._on_changed_inputs(expected):
            if not later.fault:
                followed, errors = followed + 1, errors.joined(later)
                continue
            what = describe_inputs([tensor])
            stale = later._replace(fault=f"once the input {what} has changed, its {later.fault}")
            # It may have been given one of the inputs in a prepared form, but not all.
            if self._twins(tensor, mine):
                return "differs", stale, None
        if stale.fault and not followed:
            return "differs", stale, None
        return "same", errors, None if followed else "no change of an input could be tried"

    def _on_changed_inputs(self, given: _Results) -> Iterator[tuple[torch.Tensor, Errors]]:
        roots = [root for root in _roots(self._reference.inputs) if root.numel()]
        if any(root.grad_fn for root in roots) and not self._work.seeds:
            # It may run a backward, whose graph has saved other tensors in each variant.
            roots = [root for root in roots if not root.requires_grad]
        # Indices come last, and only if need be, since few other values of them are valid.
        fractional = [root for root in roots if root.is_floating_point() or root.is_complex()]
        for root in sorted(fractional or roots, key=lambda root: -root.numel())[:_MOST_CHANGED]:
            for change in _CHANGES:
                twins = [root, *self._twins(root, _roots(self._own.inputs))]
                try:
                    values = change(self._originals[id(root)][1])
                    expected = self._results(self._reference, twins, values)
                except Exception:  # Such values are none for this operator.
                    continue
                if self._errors(given, expected).fault:
                    yield root, self._errors(self._results(self._own, twins, values), expected)
                    break

    def _results(
        self, side: _Side, changed: Sequence[torch.Tensor] = (), values: torch.Tensor | None = None
    ) -> _Results:
        self._work.reset()
        for tensor, original in self._originals.values():
            tensor.data.copy_(original)  # No version counter tells a cache of it.
            if tensor.is_leaf and tensor.grad is not None:
                tensor.grad = None
        for tensor in changed:
            tensor.data.copy_(values)  # type: ignore[arg-type]
        seed_all("agreement", self._work.device != "cpu")
        states, nodes = generator_states(self._work.device), [t.grad_fn for t in side.inputs]
        result = side.call()
        if side is self._reference:
            self._is_random |= generator_states(self._work.device) != states
        if isinstance(result, (bool, int, float)) or hasattr(result, "__array_interface__"):
            result = torch.as_tensor(result, device="cpu")
        outputs = [*map(Value.of, tensors_in(result))]
        if not outputs:  # It leaves its work in its inputs, or in their gradients.
            outputs = [*map(Value.of, self._written(side, changed))]
        leaves = [t for t in side.inputs if t.is_leaf and t.grad is not None]
        gradients = [(leaf, Value.of(leaf.grad)) for leaf in leaves if leaf.grad is not None]
        if self._work.seeds:
            if any(t.grad_fn is not node for t, node in zip(side.inputs, nodes)):
                raise _Unchecked("it overwrites an input that needs a gradient")
            gradients = _gradients(side, result)
        return _Results(outputs, gradients)

    def _written(self, side: _Side, changed: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if not changed:
            roots = _roots(side.inputs)
            self._outs[side.call] = [t for t in roots if not _equal(t, self._originals[id(t)][1])]
        return self._outs.get(side.call, [])

    def _errors(self, own: _Results, expected: _Results) -> Errors:
        only_form = self._is_random or not getattr(
            self._work.benchmark, "opbench_check_values", True
        )
        if len(own.outputs) != len(expected.outputs):
            return Errors(
                None, f"result has {len(own.outputs)} tensors in place of {len(expected.outputs)}"
            )
        errors = Errors()
        for number, pair in enumerate(zip(own.outputs, expected.outputs), 1):
            name = f"output {number}" if len(own.outputs) > 1 else "output"
            errors = errors.joined(errors_of(name, *pair, only_form))
        left, matched = [*own.gradients], 0
        for leaf, gradient in expected.gradients:
            name, twins = (
                f"gradient for {describe_inputs([leaf])}",
                self._twins(leaf, [t for t, _ in left]),
            )
            if twins:
                place = next(n for n, (tensor, _) in enumerate(left) if tensor is twins[0])
                errors = errors.joined(errors_of(name, left.pop(place)[1], gradient, only_form))
                matched += 1
            elif self._twins(leaf, self._own.inputs) and bool(gradient.numbers.any()):
                errors = errors.joined(Errors(None, f"{name} is missing"))
        if expected.gradients and not (matched or errors.fault):
            raise _Unchecked("its gradients are those of other tensors than the reference's")
        return errors

    def _twins(self, tensor: torch.Tensor, among: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Find the tensor itself, or else those that stand for it: a layer's own equal weights."""

        def given(one: torch.Tensor) -> torch.Tensor:
            return self._originals.get(id(one), (one, one))[1]

        shared = {id(one) for one in self._reference.inputs} & {id(one) for one in self._own.inputs}
        others = (one for one in among if id(one) not in shared)
        itself = [one for one in among if one is tensor]
        return itself or [one for one in others if _equal(given(one), given(tensor))]


def _gradients(side: _Side, result: object) -> list[tuple[torch.Tensor, Value]]:
    if not (backward := find_backward(side.inputs, lambda: result, [])):
        return []
    for seed in backward.seeds:  # With ones, the gradient of softmax would be all zeros.
        seed.copy_(weights_for(seed.numel()).view(seed.shape))
    found: Any = backward.call()()
    order = {id(tensor): number for number, tensor in enumerate(side.inputs)}
    pairs = sorted(zip(backward.inputs, found), key=lambda pair: order.get(id(pair[0]), len(order)))
    return [(tensor, Value.of(gradient)) for tensor, gradient in pairs if gradient is not None]


def _roots(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Return the tensors that can be written to, with its base for each view."""
    roots = tensors_in([tensor if tensor._base is None else tensor._base for tensor in tensors])
    dense = (t for t in roots if t.layout == torch.strided and not getattr(t, "is_nested", False))
    return [t for t in dense if not t.is_quantized and (0 not in t.stride() or t.numel() < 2)]


def _equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    with suppress(RuntimeError):
        is_alike = (one.shape, one.dtype, one.device) == (other.shape, other.dtype, other.device)
        return is_alike and (torch.equal(one, other) or torch.allclose(one, other, 0, 0, True))
    return False
