"""Pairs two calls' outputs, gradients and in-place writes, and finds what only one call has."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from opbench_probe.checking.findings import Fault, Unchecked
from opbench_probe.checking.instance import Observation
from opbench_probe.checking.values import Values
from opbench_probe.messages.checking import NO_NUMBERS, UNLIKE, Input

# The search for tensors sees all of a result of these types, so none can be hidden in it.
_TRANSPARENT_TYPES = "NoneType", "tuple", "list", "dict"


class Match(NamedTuple):
    name: str  # Such as "output.logits".
    own: Values
    expected: Values
    before: Callable[[], Values] | None = None  # For an in-place write: returns the old values.


class InputMatcher:
    """Matches the inputs of the two sides, which are either the same tensor or equal tensors."""

    def __init__(self, own: Sequence[Input], theirs: Sequence[Input]) -> None:
        self.own, self.theirs = own, theirs
        self._shared = {one.identity for one in own} & {one.identity for one in theirs}

    def among(self, inputs: Sequence[Input], one: Input) -> list[int]:
        """Return the indices of those `inputs` that match the input `one`."""
        if one.identity in self._shared:
            return [n for n, other in enumerate(inputs) if other.identity == one.identity]
        free = ((n, other) for n, other in enumerate(inputs) if other.identity not in self._shared)
        return [n for n, other in free if _are_alike(one, other)]

    def changeable(self, one: Input) -> tuple[list[int], list[int]]:
        """Return, for each side, the indices of the modifiable inputs that match `one`.

        `one` is an input of the reference. All the tensors that equal it must be modified together.
        """
        own, theirs = (
            [number for number in self.among(inputs, one) if inputs[number].size]
            for inputs in (self.own, self.theirs)
        )
        return own, theirs

    def count_unshared(self, side: Observation, other: Observation) -> int:
        """Count the inputs that `side` reads and that have no match in `other`."""
        own, theirs = _without_results(side), _without_results(other)
        written = [side.about.inputs[number] for number in _by_input(side, "update of")]
        # Output buffers do not count, since their initial values do not matter.
        read = [one for one in own if not any(one is buffer for buffer in written)]
        return sum(
            not (alike := self.among(theirs, one)) or len(alike) < len(self.among(own, one))
            for one in read or own
        )


def matches_of(
    found: Observation, expected: Observation, notes: list[str], is_of_builds: bool
) -> list[Match]:
    matcher = InputMatcher(found.about.inputs, expected.about.inputs)
    is_required = is_of_builds or not any(one.role == "output" for one in found.about.labels)
    updates, own_buffers, their_buffers = _updates(found, expected, matcher, is_required)
    own, theirs = (
        [v for v in side.values if v.label.role == "output"] for side in (found, expected)
    )
    # If a call returns nothing, the tensors that it wrote to are its result.
    if theirs and not own:
        own = [*_by_input(found, "update of").values()] or [match.own for match in updates]
        if not own and found.about.result_type not in _TRANSPARENT_TYPES:
            raise Unchecked(
                f"no tensor was found in the returned {found.about.result_type}", NO_NUMBERS, True
            )
    elif not theirs:
        own = own or own_buffers
        theirs, their_buffers = (their_buffers, []) if own or not updates else ([], their_buffers)
        own = own if theirs else []
    their_buffers = [one for one in their_buffers if not one.label.is_returned]
    if their_buffers and not own_buffers:
        forms = ";".join(one.label.form for one in their_buffers)
        notes.append(f"only the reference writes to {forms}")
    return [*_outputs(own, theirs), *_gradients(found, expected, matcher), *updates]


def _outputs(own: list[Values], theirs: list[Values]) -> list[Match]:
    """Pair the two sides' output tensors by their keys and attribute names.

    If those differ and one result is a plain tuple or list, pair them by position instead.
    """
    by_path = {one.label.path: one for one in own}
    has_paths = len(by_path) == len(own) and len({one.label.path for one in theirs}) == len(theirs)
    lacking = [one for one in theirs if one.label.path not in by_path]
    is_ordered = [all(one.label.is_ordered for one in side) for side in (own, theirs)]
    if any(is_ordered) and (lacking or not has_paths or len(own) != len(theirs)):
        if len(own) != len(theirs):
            raise Fault(f"result has {len(own)} tensors instead of {len(theirs)}")
        pairs = [*zip(own, theirs)]
    elif public := [one for one in lacking if not one.label.is_private]:
        raise Fault(f"output{public[0].label.path} is missing")
    elif lacking:
        raise Unchecked(
            f"the result lacks the reference's attribute {lacking[0].label.path}", UNLIKE, True
        )
    else:
        pairs = [(by_path[one.label.path], one) for one in theirs]
    return [Match(f"output{other.label.path}", one, other) for one, other in pairs]


def _gradients(found: Observation, expected: Observation, matcher: InputMatcher) -> list[Match]:
    left, matches = _by_input(found, "gradient for"), []
    wanted = _by_input(expected, "gradient for")
    for number, values in wanted.items():
        name, alike = _name(values, matcher), matcher.among(matcher.own, matcher.theirs[number])
        if (own := next((n for n in alike if n in left), None)) is not None:
            matches.append(Match(name, left.pop(own), values))
        elif alike and bool(values.flat.any()):
            raise Fault(f"{name} is missing")
    if wanted and not matches:
        raise Unchecked(
            "the call and its reference compute gradients for different tensors", UNLIKE, True
        )
    return matches


def _updates(
    found: Observation, expected: Observation, matcher: InputMatcher, is_required: bool
) -> tuple[list[Match], list[Values], list[Values]]:
    """Pair the in-place writes of the two sides, and raise `Fault` for an unexpected one.

    Return the pairs, then the checked side's and the reference's writes to tensors that the other
    side does not have. If the reference both writes to an input and returns it, the checked side
    need make that write only if `is_required`.
    """
    left, matches, their_buffers = _by_input(found, "update of"), [], []
    theirs, taken = _by_input(expected, "update of"), set[int]()
    for number, values in theirs.items():
        alike = [n for n in matcher.among(matcher.own, matcher.theirs[number]) if n not in taken]
        if not alike:
            their_buffers.append(values)
            continue
        # A kernel that writes back the same values cannot be seen to write, so an input that seems
        # unwritten is compared by its old values.
        taken.add(own := next((n for n in alike if n in left), alike[0]))
        assert found.given
        before = functools.partial(found.given, own)
        if own in left:
            matches.append(Match(_name(values, matcher), left.pop(own), values, before))
        elif is_required or not values.label.is_returned:
            matches.append(Match(_name(values, matcher), before(), values, before))
    written = _by_input(found, "update of")
    for number, values in left.items():
        one = matcher.own[number]
        kept = _count(matcher.among(matcher.own, one), but=written)
        if values.label.is_changed and kept < _count(
            matcher.among(matcher.theirs, one), but=theirs
        ):
            raise Fault(f"the call overwrites the input {one.form}, but the reference does not")
    buffers = [v for n, v in left.items() if not matcher.among(matcher.theirs, matcher.own[n])]
    return matches, buffers, their_buffers


def _without_results(side: Observation) -> list[Input]:
    """List the side's inputs, except the `.grad` tensors that an earlier call's backward left."""
    reached = _by_input(side, "gradient for")
    return [one for one in side.about.inputs if one.gradient_of not in reached]


def _by_input(side: Observation, role: str) -> dict[int, Values]:
    return {one.label.input or 0: one for one in side.values if one.label.role == role}


def _count(numbers: Iterable[int], but: Iterable[int]) -> int:
    return len({*numbers} - {*but})


def _name(values: Values, matcher: InputMatcher) -> str:
    return f"{values.label.role} {matcher.theirs[values.label.input or 0].form}"


def _are_alike(one: Input, other: Input) -> bool:
    """Say whether two inputs have the same dtype, shape and values.

    Floats are compared loosely, since two builds may round differently when they create inputs.
    """
    has_the_same_form = (one.form, len(one.sample)) == (other.form, len(other.sample))
    return (
        has_the_same_form
        and one.crc == other.crc
        and all(
            math.isclose(a, b, rel_tol=1e-3, abs_tol=1e-6) or (math.isnan(a) and math.isnan(b))
            for a, b in zip(one.sample, other.sample)
        )
    )
