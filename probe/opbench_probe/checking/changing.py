"""Changes the timed inputs in place, one by one, to see that a call follows them.

A variant may have been given some inputs in a prepared form, such as a packed weight, and then
cannot follow those. It is wrong only if it follows none, and has not merely rearranged them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch

from opbench_probe.checking.comparing import Comparer, Outcome, Sketch
from opbench_probe.checking.findings import CallFails
from opbench_probe.checking.pairs import Pair
from opbench_probe.checking.precision import bounds_for
from opbench_probe.checking.subject import Subject
from opbench_probe.checking.values import Values, crc_of
from opbench_probe.messages.checking import Change, Input

_MOST_CHANGED = 4  # Inputs.
_QUANTISED = 0.99  # The least cosine between an input and a copy in fewer bits.


def change_each_input(comparer: Comparer, given: Outcome) -> bool:
    """Count the outcomes. Return whether it works on something that was made from an input."""
    notes, followed, is_prepared, stale = comparer.judge.notes, 0, False, None
    for one in largest_inputs(given.twins.theirs, comparer)[:_MOST_CHANGED]:
        if comparer.is_settled or (followed and comparer.options.is_of_builds):
            break
        if not (outcome := _once_changed(comparer, given, one)):
            continue
        when = f"once the input {one.form} has changed, "
        is_excusable = outcome.fault and _may_be_prepared(given, outcome, one)
        if not is_excusable or _has_kept_a_result(comparer, given):
            followed += _has_moved(outcome.theirs, given.theirs)
            comparer.count(outcome, when)
            continue
        is_prepared = True
        notes.append(
            f"it does not read the input {one.form}, but something made from it beforehand"
        )
        if not _has_it_rearranged(comparer, one):
            stale = outcome._replace(is_of_precision=False), when
    if stale and not followed:
        comparer.count(*stale)
    elif not (followed or notes) and any(one.size for one in given.twins.own):
        notes.append("no change of an input moves the reference")
    _raise_zeroed_buffers(comparer, given)
    return is_prepared


def largest_inputs(inputs: Sequence[Input], comparer: Comparer) -> list[Input]:
    """A library may rightly keep what it has derived from a weight."""
    skips_weights = comparer.options.is_of_builds
    own = (one for one in inputs if one.size and not (skips_weights and one.is_weight))
    return sorted(own, key=lambda one: -one.size)


def _once_changed(comparer: Comparer, given: Outcome, one: Input) -> Outcome | None:
    """Scale that input. Reverse it if that does not move the reference, as with a norm."""
    changes: list[Change] = ["scaled", "reversed"]
    if not one.is_float or {*one.sample} == {0, 1}:  # Offsets are valid only in their order.
        changes = ["reversed"] if one.sample != sorted(one.sample) else []
    outcome = None
    for change in changes:
        outcome = _compare(comparer, given, [one], change) or outcome
        if outcome and (outcome.fault or _has_moved(outcome.theirs, given.theirs)):
            break
    return outcome


def _raise_zeroed_buffers(comparer: Comparer, given: Outcome) -> None:
    """Zeros in a tensor that takes the result would hide what a variant leaves unwritten."""
    written = (given.twins.theirs[number] for number in given.theirs.written)
    zeroed = [one for one in written if one.size > 1 and not any(one.sample)]
    zeroed = [one for one in zeroed if given.twins.changeable(one)[0]]
    if zeroed and not comparer.is_settled:
        outcome = _compare(comparer, given, zeroed, "raised")
        if outcome:
            comparer.count(outcome, f"once {zeroed[0].form} does not start as zeros, ")


def _compare(
    comparer: Comparer, given: Outcome, inputs: list[Input], change: Change
) -> Outcome | None:
    numbers = zip(*map(given.twins.changeable, inputs))
    own, theirs = (sorted({n for some in side for n in some}) for side in numbers)
    run = replace(comparer.given, change=change)
    try:
        return comparer.compare(replace(run, changed=own), replace(run, changed=theirs))
    except CallFails as failure:  # Such values may be none for this operator.
        if failure.is_for_lack_of_room:
            raise
        if failure.is_own:
            comparer.judge.notes.append(f"it fails once {inputs[0].form} changes: {failure}")
        return None


def _may_be_prepared(given: Outcome, changed: Outcome, one: Input) -> bool:
    """It has not followed the reference: it has stayed, or it reads a tensor of its own.

    A variant that is handed that very input, and has nothing else in its place, must follow it.
    """
    is_handed_it = any(own.identity == one.identity for own in given.twins.own)
    if is_handed_it and not (given.own.unshared or one.is_weight):
        return False
    is_stale = given.own.unshared or not _has_moved(changed.own, given.own)
    return bool(is_stale) and _has_moved(changed.theirs, given.theirs)


def _has_kept_a_result(comparer: Comparer, given: Outcome) -> bool:
    """Say whether it holds a tensor, which it does not write, that equals one of its outputs."""
    timed, found = comparer.own.timed, comparer.own.observe(comparer.given)
    outputs = (one for one in found.values if one.label.role == "output")
    results = {(one.label.form, crc_of(one.flat)) for one in outputs}
    return any(
        (one.form, crc_of(Values.of(timed.values_of(number), "output").flat)) in results
        for number, one in enumerate(timed.described)
        if number not in given.own.written and not given.twins.among(given.twins.theirs, one)
    )


def _has_moved(now: Sketch, was: Sketch) -> bool:
    pairs = (
        Pair("", a, b, bounds_for(b.label.precision)) for a, b in zip(now.samples, was.samples)
    )
    return len(now.samples) != len(was.samples) or not all(pair.measure() for pair in pairs)


def _has_it_rearranged(comparer: Comparer, one: Input) -> bool:
    """Say whether the variant works on the input's values in another order, or in fewer bits."""
    if not isinstance(comparer.reference, Subject):
        return False
    own, theirs = comparer.own.timed, comparer.reference.timed
    number = next((n for n, other in enumerate(theirs.described) if other is one), None)
    if number is None:
        return False
    shared = {other.identity for other in theirs.described}
    results = {crc_of(values.flat) for values in comparer.own.observe(comparer.given).values}
    wanted = Values.of(theirs.values_of(number), "output").flat.float().sort().values
    for place, other in enumerate(own.described):
        if other.size != one.size or other.identity in shared:
            continue
        flat = Values.of(own.values_of(place), "output").flat
        if crc_of(flat) in results or len(flat) != len(wanted):
            continue
        found = flat.float().to(wanted.device).sort().values
        is_recast = own.values_of(place).dtype != theirs.values_of(number).dtype
        is_quantised = is_recast and torch.cosine_similarity(found, wanted, 0) > _QUANTISED
        if is_quantised or found.allclose(wanted, 1e-2, 1e-4):
            return True
    return False
