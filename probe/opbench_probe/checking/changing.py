"""Modifies the timed inputs in place, one at a time, to check that the result follows them.

A variant may use a copy that it prepared from an input beforehand, such as a packed weight, and
then cannot react when that input changes. Such a variant is wrong only if it reacts to no input at
all, and its copies are not just reordered or quantised versions of the inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch

from opbench_probe.checking.comparing import CallSummary, Comparer, Outcome
from opbench_probe.checking.findings import CallFails
from opbench_probe.checking.pairs import Pair
from opbench_probe.checking.precision import bounds_for
from opbench_probe.checking.subject import Subject
from opbench_probe.checking.values import Values, crc_of
from opbench_probe.messages.checking import Change, Input

_MOST_CHANGED = 4  # Only this many of the largest inputs are modified.
_QUANTISED = 0.99  # The least cosine similarity of an input and a quantised copy of it.


def change_each_input(comparer: Comparer, given: Outcome) -> bool:
    """Compare both sides after modifying each large input, and add the outcomes to `comparer`.

    Return whether the checked call uses a copy that it prepared from an input beforehand.
    """
    notes, followed, is_prepared, stale = comparer.judge.notes, False, False, None
    for one in largest_inputs(given.matcher.theirs, comparer)[:_MOST_CHANGED]:
        if comparer.is_settled or (followed and comparer.options.is_of_builds):
            break
        if not (outcome := _once_changed(comparer, given, one)):
            continue
        when = f"once the input {one.form} has changed, "
        is_excusable = outcome.fault and _may_be_prepared(given, outcome, one)
        if not is_excusable or _has_kept_a_result(comparer, given):
            followed |= _has_moved(outcome.theirs, given.theirs)
            comparer.count(outcome, when)
            continue
        is_prepared = True
        notes.append(
            f"the call does not read the input {one.form}, but a copy that was prepared earlier"
        )
        if not _holds_a_rearranged_copy(comparer, one):
            stale = outcome._replace(is_of_precision=False), when
    if stale and not followed:
        comparer.count(*stale)
    elif not (followed or notes) and any(one.size for one in given.matcher.own):
        notes.append("changing the inputs does not change the reference's output")
    _check_with_nonzero_buffers(comparer, given)
    return is_prepared


def largest_inputs(inputs: Sequence[Input], comparer: Comparer) -> list[Input]:
    """Return the inputs that may be modified, largest first.

    When two builds are compared, weights are left out: a library may cache what it derives from
    them.
    """
    skips_weights = comparer.options.is_of_builds
    own = (one for one in inputs if one.size and not (skips_weights and one.is_weight))
    return sorted(own, key=lambda one: -one.size)


def _once_changed(comparer: Comparer, given: Outcome, one: Input) -> Outcome | None:
    """Compare both sides with that input scaled, or reversed if scaling has no effect.

    Scaling has no effect on a normalisation, for example. Integers and masks are only reversed.
    Return None if no comparison could be made.
    """
    changes: list[Change] = ["scaled", "reversed"]
    if not one.is_float or {*one.sample} == {0, 1}:
        # Sorted integers may be offsets, which would not be valid in reverse.
        changes = ["reversed"] if one.sample != sorted(one.sample) else []
    outcome = None
    for change in changes:
        outcome = _compare(comparer, given, [one], change) or outcome
        if outcome and (outcome.fault or _has_moved(outcome.theirs, given.theirs)):
            break
    return outcome


def _check_with_nonzero_buffers(comparer: Comparer, given: Outcome) -> None:
    """Compare both sides again, with output buffers that held zeros filled with ones.

    Zeros in an `out=` tensor would hide the elements that a variant fails to write.
    """
    written = (given.matcher.theirs[number] for number in given.theirs.written)
    zeroed = [one for one in written if one.size > 1 and not any(one.sample)]
    zeroed = [one for one in zeroed if given.matcher.changeable(one)[0]]
    if zeroed and not comparer.is_settled:
        outcome = _compare(comparer, given, zeroed, "raised")
        if outcome:
            comparer.count(outcome, f"when the buffer {zeroed[0].form} starts as ones, ")


def _compare(
    comparer: Comparer, given: Outcome, inputs: list[Input], change: Change
) -> Outcome | None:
    numbers = zip(*map(given.matcher.changeable, inputs))
    own, theirs = (sorted({n for some in side for n in some}) for side in numbers)
    run = replace(comparer.given, change=change)
    try:
        return comparer.compare(replace(run, changed=own), replace(run, changed=theirs))
    except CallFails as failure:  # The operator may reject the modified values.
        if failure.is_out_of_memory_or_time:
            raise
        if failure.is_own:
            note = f"the call fails once the input {inputs[0].form} has changed: {failure}"
            comparer.judge.notes.append(note)
        return None


def _may_be_prepared(given: Outcome, changed: Outcome, one: Input) -> bool:
    """Say whether a wrong result may come from using a prepared copy of the modified input.

    That is possible if the reference's result changed, and the variant's either did not change or
    depends on a tensor that the reference lacks. It is ruled out if the variant holds the input
    itself and no extra tensor, unless the input is a weight.
    """
    holds_the_input = any(own.identity == one.identity for own in given.matcher.own)
    if holds_the_input and not (given.own.unshared or one.is_weight):
        return False
    is_stale = given.own.unshared or not _has_moved(changed.own, given.own)
    return bool(is_stale) and _has_moved(changed.theirs, given.theirs)


def _has_kept_a_result(comparer: Comparer, given: Outcome) -> bool:
    """Say whether the checked call holds a precomputed result.

    That is a tensor which equals one of its outputs, but which it does not write and the reference
    does not have.
    """
    timed, found = comparer.own.timed, comparer.own.observe(comparer.given)
    outputs = (one for one in found.values if one.label.role == "output")
    results = {(one.label.form, crc_of(one.flat)) for one in outputs}
    return any(
        (one.form, crc_of(Values.of(timed.values_of(number), "output").flat)) in results
        for number, one in enumerate(timed.described)
        if number not in given.own.written and not given.matcher.among(given.matcher.theirs, one)
    )


def _has_moved(now: CallSummary, was: CallSummary) -> bool:
    pairs = (
        Pair("", a, b, bounds_for(b.label.precision)) for a, b in zip(now.samples, was.samples)
    )
    return len(now.samples) != len(was.samples) or not all(pair.measure() for pair in pairs)


def _holds_a_rearranged_copy(comparer: Comparer, one: Input) -> bool:
    """Say whether the variant holds a reordered or quantised copy of the reference's input."""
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
