"""Checks a variant against the reference: on the given inputs, and on each one changed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from opbench_probe.aliases import real_variant
from opbench_probe.functions.calls import CallBenchmark
from opbench_probe.inspection.errors import Errors, Value
from opbench_probe.inspection.sides import Results, Side, Sides, Unchecked
from opbench_probe.instance import ready
from opbench_probe.messages.inspecting import Agreement
from opbench_probe.registry import Config
from opbench_probe.tensors import describe_inputs, tensors_in
from opbench_probe.workload import Workload

_MOST_CHANGED = 4  # Inputs.
_MOST_SORTED = 1 << 22  # Values.


def agreement(work: Workload, config: Config, reference: str) -> Agreement:
    """Tell how the variant agrees. It is the very one that was timed."""
    benchmark, is_apart = work.benchmark, False
    own = Side(work.forwards[0], tensors_in(benchmark))
    work.reset()
    if reference == config.variant:
        other = own._replace(call=work.forwards[1])
    elif is_apart := not benchmark._shares_inputs:
        built: CallBenchmark = ready(replace(config, variant=reference))
        other = Side(built.forward, tensors_in(built))
    else:
        call = benchmark.variants()[real_variant(reference, benchmark.variants())]
        other = Side(call, benchmark.inputs_of(call))
    sides = Sides(work, own, other)
    try:
        check, errors, note = _check(sides, is_apart)
    except Unchecked as why:
        check, errors, note = None, Errors(), str(why)
    finally:
        sides.put_back()  # The next variant is checked on the same inputs.
    return Agreement("differs" if errors.fault else check, errors.fault or note, errors.largest)


def _check(sides: Sides, is_apart: bool) -> tuple[str, Errors, str | None]:
    """`is_apart` says that each side has made its own inputs."""
    expected, found = sides.results(sides.reference), sides.results(sides.own)
    if is_apart and bool(found.gradients) != bool(expected.gradients):
        raise Unchecked("only one of the two runs a backward")
    errors, theirs, mine = sides.errors(found, expected), sides.reference.roots, sides.own.roots
    if errors.fault:
        lacks = (any(not sides.twins(t, b) for t in a) for a, b in [(theirs, mine), (mine, theirs)])
        if is_apart and all(lacks):
            return "other inputs", Errors(), "it makes other inputs than the reference"
        return "differs", errors, None
    if sides.only_form:
        if _is_stored(sides, found, expected):
            return "differs", Errors(None, "its output stays as it is when the inputs change"), None
        return "same form", errors, "its values may rightly differ"
    if errors.largest is None:
        raise Unchecked("the reference gives no number to compare")
    unwritten = [tensor for tensor, _ in expected.written if not sides.twins(tensor, mine)]
    notes = [f"only the reference writes to {describe_inputs(unwritten)}"] if unwritten else []
    followed, stale = 0, Errors()
    for tensor, later in _on_changed_inputs(sides, expected):
        what = describe_inputs([tensor])
        if not later.fault:
            followed, errors = followed + 1, errors.joined(later)
            continue
        fault = later._replace(fault=f"once the input {what} has changed, its {later.fault}")
        if sides.twins(tensor, mine):
            return "differs", fault, None
        # It may have been given an input in a prepared form, but not the work done on all.
        notes.append(f"it does not read the input {what}, but something made from it beforehand")
        stale = stale if _has_it_rearranged(sides, tensor, found) else fault
    if stale.fault and not followed:
        return "differs", stale, None
    if not (followed or notes):
        notes.append("no change of an input could be tried")
    return "same", errors, "; ".join(notes) or None


def _on_changed_inputs(sides: Sides, given: Results) -> Iterator[tuple[torch.Tensor, Errors]]:
    """Yield each input that moves the reference, and the variant's errors once it is changed."""
    roots = [root for root in sides.reference.roots if root.numel()]
    if any(root.grad_fn for root in roots) and not sides.work.seeds:
        # It may run a backward, whose graph has saved other tensors in each variant.
        roots = [root for root in roots if not root.requires_grad]
    every = tensors_in([sides.reference.roots, sides.own.roots])
    for root in sorted(roots, key=lambda root: -root.numel())[:_MOST_CHANGED]:
        for values in _other_values(sides.given(root)):
            # Nothing tells which of a layer's equal tensors stands for which, so all change.
            alike = sides.twins(root, [one for one in every if one is not root])
            changes = [(tensor, values) for tensor in (root, *alike)]
            try:
                expected = sides.results(sides.reference, changes)
            except Exception:  # Such values are none for this operator.
                continue
            if sides.errors(given, expected).fault:
                yield root, sides.errors(sides.results(sides.own, changes), expected)
                break


def _other_values(values: torch.Tensor) -> Iterator[torch.Tensor]:
    """Scaling keeps signs, orders and ranges. A normalisation does not feel it, and gets a flip."""
    with suppress(RuntimeError):  # Some dtypes have no arithmetic.
        flat = values.flatten()
        if values.is_floating_point() or values.is_complex():
            yield values * 0.625
        elif bool((flat[1:] >= flat[:-1]).all()):  # Offsets are valid only in their order.
            return
        yield values.flip([*range(values.dim())])


def _is_stored(sides: Sides, found: Results, expected: Results) -> bool:
    """Say whether other inputs and random numbers move the reference, and not the variant."""
    every = tensors_in([sides.reference.roots, sides.own.roots])
    changes = [(t, sides.given(t) * 0.625) for t in every if t.is_floating_point()]
    theirs = {*map(id, sides.reference.roots)}
    changes = [c for c in changes if id(c[0]) in theirs or sides.twins(c[0], sides.reference.roots)]

    def stays(side: Side, before: Results) -> bool:
        after = sides.results(side, changes, seed="another").outputs
        return all(torch.equal(a.numbers, b.numbers) for a, b in zip(after, before.outputs))

    return stays(sides.own, found) and not stays(sides.reference, expected)


def _has_it_rearranged(sides: Sides, tensor: torch.Tensor, found: Results) -> bool:
    """Say whether the variant works on the input's values in another order or dtype."""

    def in_order(one: torch.Tensor) -> torch.Tensor:
        return one.flatten().double().sort().values

    for own in (own for own in sides.own.roots if own.numel() == tensor.numel() <= _MOST_SORTED):
        values = Value.of(sides.given(own)).numbers
        is_result = any(
            len(v.numbers) == len(values) and bool((v.numbers == values).all())
            for v in found.outputs
        )
        if not is_result and torch.allclose(
            in_order(sides.given(own)), in_order(sides.given(tensor)), 1e-2, 1e-4
        ):
            return True
    return False
