"""Sets what two calls have left behind side by side, and finds what only one of them has."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from opbench_probe.checking.findings import Fault, Unchecked
from opbench_probe.checking.instance import Observation
from opbench_probe.checking.values import Values
from opbench_probe.messages.checking import NO_NUMBERS, UNLIKE, Input

_NO_RESULT = "NoneType", "tuple", "list", "dict"  # With no tensor, such a result hides none.


class Match(NamedTuple):
    name: str  # Such as "output.logits".
    own: Values
    expected: Values
    before: Callable[[], Values] | None = None  # Gives what an update has replaced.


class Twins:
    """Tells which inputs of two sides stand for each other: one tensor, or equal ones."""

    def __init__(self, own: Sequence[Input], theirs: Sequence[Input]) -> None:
        self.own, self.theirs = own, theirs
        self._shared = {one.identity for one in own} & {one.identity for one in theirs}

    def among(self, inputs: Sequence[Input], one: Input) -> list[int]:
        if one.identity in self._shared:
            return [n for n, other in enumerate(inputs) if other.identity == one.identity]
        free = ((n, other) for n, other in enumerate(inputs) if other.identity not in self._shared)
        return [n for n, other in free if _are_alike(one, other)]

    def changeable(self, one: Input) -> tuple[list[int], list[int]]:
        """List each side's twins of the reference's input. Equal tensors must change together."""
        own, theirs = (
            [number for number in self.among(inputs, one) if inputs[number].size]
            for inputs in (self.own, self.theirs)
        )
        return own, theirs

    def count_unshared(self, side: Observation, other: Observation) -> int:
        """Count the inputs that one side reads, and the other does not have."""
        own, theirs = _without_results(side), _without_results(other)
        written = [side.about.inputs[number] for number in _by_input(side, "update of")]
        # A tensor that takes the result may have begun with anything.
        read = [one for one in own if not any(one is buffer for buffer in written)]
        return sum(
            not (twins := self.among(theirs, one)) or len(twins) < len(self.among(own, one))
            for one in read or own
        )


def matches_of(
    found: Observation, expected: Observation, notes: list[str], is_of_builds: bool
) -> list[Match]:
    twins = Twins(found.about.inputs, expected.about.inputs)
    is_required = is_of_builds or not any(one.role == "output" for one in found.about.labels)
    updates, own_buffers, their_buffers = _updates(found, expected, twins, is_required)
    own, theirs = (
        [v for v in side.values if v.label.role == "output"] for side in (found, expected)
    )
    # A call that returns nothing has its result in what it has written.
    if theirs and not own:
        own = [*_by_input(found, "update of").values()] or [match.own for match in updates]
        if not own and found.about.result_type not in _NO_RESULT:
            raise Unchecked(
                f"no tensor is found in its {found.about.result_type}", NO_NUMBERS, True
            )
    elif not theirs:
        own = own or own_buffers
        theirs, their_buffers = (their_buffers, []) if own or not updates else ([], their_buffers)
        own = own if theirs else []
    their_buffers = [one for one in their_buffers if not one.label.is_returned]
    if their_buffers and not own_buffers:
        forms = ";".join(one.label.form for one in their_buffers)
        notes.append(f"only the reference writes to {forms}")
    return [*_outputs(own, theirs), *_gradients(found, expected, twins), *updates]


def _outputs(own: list[Values], theirs: list[Values]) -> list[Match]:
    """Go by keys and names. A tuple has none that counts, and so may stand for a record."""
    by_path = {one.label.path: one for one in own}
    has_paths = len(by_path) == len(own) and len({one.label.path for one in theirs}) == len(theirs)
    lacking = [one for one in theirs if one.label.path not in by_path]
    is_ordered = [all(one.label.is_ordered for one in side) for side in (own, theirs)]
    if any(is_ordered) and (lacking or not has_paths or len(own) != len(theirs)):
        if len(own) != len(theirs):
            raise Fault(f"result has {len(own)} tensors in place of {len(theirs)}")
        pairs = [*zip(own, theirs)]
    elif public := [one for one in lacking if not one.label.is_private]:
        raise Fault(f"output{public[0].label.path} is missing")
    elif lacking:
        raise Unchecked(f"its result no longer has {lacking[0].label.path}", UNLIKE, True)
    else:
        pairs = [(by_path[one.label.path], one) for one in theirs]
    return [Match(f"output{other.label.path}", one, other) for one, other in pairs]


def _gradients(found: Observation, expected: Observation, twins: Twins) -> list[Match]:
    left, matches = _by_input(found, "gradient for"), []
    wanted = _by_input(expected, "gradient for")
    for number, values in wanted.items():
        name, alike = _name(values, twins), twins.among(twins.own, twins.theirs[number])
        if (own := next((n for n in alike if n in left), None)) is not None:
            matches.append(Match(name, left.pop(own), values))
        elif alike and bool(values.flat.any()):
            raise Fault(f"{name} is missing")
    if wanted and not matches:
        raise Unchecked(
            "its gradients are those of other tensors than the reference's", UNLIKE, True
        )
    return matches


def _updates(
    found: Observation, expected: Observation, twins: Twins, is_required: bool
) -> tuple[list[Match], list[Values], list[Values]]:
    """Also return what each side writes to tensors that the other does not have.

    Unless it `is_required`, a variant need not write to an input that the reference returns.
    """
    left, matches, their_buffers = _by_input(found, "update of"), [], []
    theirs, taken = _by_input(expected, "update of"), set[int]()
    for number, values in theirs.items():
        alike = [n for n in twins.among(twins.own, twins.theirs[number]) if n not in taken]
        if not alike:
            their_buffers.append(values)
            continue
        # A kernel that writes the values which were there leaves no trace.
        taken.add(own := next((n for n in alike if n in left), alike[0]))
        assert found.given
        before = functools.partial(found.given, own)
        if own in left:
            matches.append(Match(_name(values, twins), left.pop(own), values, before))
        elif is_required or not values.label.is_returned:
            matches.append(Match(_name(values, twins), before(), values, before))
    written = _by_input(found, "update of")
    for number, values in left.items():
        one = twins.own[number]
        kept = _count(twins.among(twins.own, one), but=written)
        if values.label.is_changed and kept < _count(twins.among(twins.theirs, one), but=theirs):
            raise Fault(f"it overwrites the input {one.form}, which the reference leaves alone")
    buffers = [v for n, v in left.items() if not twins.among(twins.theirs, twins.own[n])]
    return matches, buffers, their_buffers


def _without_results(side: Observation) -> list[Input]:
    """List its inputs, less the gradients that a backward within an earlier call has left."""
    reached = _by_input(side, "gradient for")
    return [one for one in side.about.inputs if one.gradient_of not in reached]


def _by_input(side: Observation, role: str) -> dict[int, Values]:
    return {one.label.input or 0: one for one in side.values if one.label.role == role}


def _count(numbers: Iterable[int], but: Iterable[int]) -> int:
    return len({*numbers} - {*but})


def _name(values: Values, twins: Twins) -> str:
    return f"{values.label.role} {twins.theirs[values.label.input or 0].form}"


def _are_alike(one: Input, other: Input) -> bool:
    """Loosely, since another build may round what `init` computes the other way."""
    is_of_its_form = (one.form, len(one.sample)) == (other.form, len(other.sample))
    return (
        is_of_its_form
        and one.crc == other.crc
        and all(
            math.isclose(a, b, rel_tol=1e-3, abs_tol=1e-6) or (math.isnan(a) and math.isnan(b))
            for a, b in zip(one.sample, other.sample)
        )
    )
