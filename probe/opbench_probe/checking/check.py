"""Checks a call against its reference: on the timed inputs, on changed ones and on fresh ones."""

from __future__ import annotations

import math
import time
from dataclasses import replace

from opbench_probe.checking.changing import change_each_input, largest_inputs
from opbench_probe.checking.comparing import Comparer, Outcome, crcs_of
from opbench_probe.checking.findings import CallFails, Fault, Unchecked
from opbench_probe.checking.judging import Options, Side
from opbench_probe.checking.repeats import MOST_GAIN
from opbench_probe.checking.subject import Subject
from opbench_probe.messages.checking import (
    DIFFERS,
    FORM_ONLY,
    INPUTS_DIFFER,
    NO_NUMBERS,
    OTHER_INPUTS,
    SAME,
    UNCHECKED,
    Agreement,
    Run,
)

_FRESH_DRAWS, _SLOW_DRAW_S = 2, 1.0  # After a slow draw, no other is made.
_LARGEST_TO_DRAW = 1 << 27  # In values. A second set of such inputs may not fit.


def check(own: Subject, reference: Side, options: Options) -> Agreement:
    comparer = Comparer(own, reference, options)
    try:
        found = _verdict(comparer)
    except Exception as error:
        if not comparer.fault:  # Nothing that happens after a fault has been found takes it back.
            return _ended_early(error, options)
        return replace(
            _with_errors(Agreement(DIFFERS, comparer.fault), comparer), passing_tolerance=None
        )
    return found if found.cause else _with_errors(found, comparer)


def _verdict(comparer: Comparer) -> Agreement:
    options, given = comparer.options, comparer.compare(Run(), Run())
    if given.fault and options.makes_own_inputs and given.own.unshared and given.theirs.unshared:
        words = "it makes other inputs than the reference"
        return Agreement(OTHER_INPUTS, words, cause=INPUTS_DIFFER)
    comparer.count(given)
    if given.own.crcs and not given.fault:
        _require_that_it_is_not_stored(comparer, given)
    if not options.only_form:
        _draw_afresh(comparer, given, is_prepared=change_each_input(comparer, given))
    if comparer.fault:
        return Agreement(DIFFERS, comparer.fault)
    _require_no_gain_from_repeats(comparer, given)
    if options.only_form:
        return Agreement(FORM_ONLY, "its values may rightly differ")
    if comparer.judge.random:
        return Agreement(FORM_ONLY, "it is random, and has the reference's mean and spread")
    if not any(one.largest for one in comparer.outcomes):
        raise Unchecked("the reference gives no number to compare", NO_NUMBERS)
    return Agreement(SAME, "; ".join(dict.fromkeys(comparer.judge.notes)) or None)


def _require_that_it_is_not_stored(comparer: Comparer, given: Outcome) -> None:
    """Other inputs and random numbers must move it, if they move the reference."""
    pairs = [given.twins.changeable(one) for one in given.twins.theirs if one.is_float]
    numbers = (sorted({n for pair in pairs for n in pair[side]}) for side in (0, 1))
    try:
        found = comparer.observe(*(replace(comparer.given, seed=1, changed=own) for own in numbers))
    except CallFails:
        return
    if crcs_of(found[0]) == given.own.crcs and crcs_of(found[1]) != given.theirs.crcs:
        raise Fault("its output stays as it is when the inputs change")


def _draw_afresh(comparer: Comparer, given: Outcome, is_prepared: bool) -> None:
    own, notes = comparer.own, comparer.judge.notes
    is_too_large = sum(one.size for one in own.timed.described) > _LARGEST_TO_DRAW
    # What it has prepared may be out of reach, and would not follow inputs that are rewritten.
    if not own.can_draw or is_too_large or (is_prepared and not own.can_be_remade):
        return
    for draw in range(1, _FRESH_DRAWS + 1):
        if comparer.is_settled:
            return
        run, started_s = Run(draw, own.can_be_remade), time.monotonic()
        try:
            outcome = comparer.compare(run, run)
        except CallFails as failure:
            if failure.is_own and not failure.is_for_lack_of_room:
                raise Fault(f"on fresh inputs, it fails: {failure}") from None
            notes.append(f"it was not checked on fresh inputs: {failure}")
            return
        if outcome.fault and outcome.theirs.unshared > given.theirs.unshared:
            notes.append("it was not checked on fresh inputs: no seed repeats them")
            return
        comparer.count(outcome, "on fresh inputs, ")
        if time.monotonic() - started_s > _SLOW_DRAW_S:
            return


def _require_no_gain_from_repeats(comparer: Comparer, given: Outcome) -> None:
    largest = [one for one in largest_inputs(given.twins.theirs, comparer) if one.is_float][:1]
    if not (largest and comparer.options.looks_faster) or comparer.given.is_remade:
        return
    own, theirs = given.twins.changeable(largest[0])
    try:
        gain = comparer.own.gain_from_repeats(own[0]) if own else 0
        if gain <= MOST_GAIN or gain <= MOST_GAIN * comparer.reference.gain_from_repeats(theirs[0]):
            return
    except Exception:  # Such values are none for this operator.
        return
    raise Fault(
        f"it is fast only while its inputs stay the same: a call takes {gain:.0f} times "
        f"as long once the input {largest[0].form} has changed"
    )


def _ended_early(error: Exception, options: Options) -> Agreement:
    if isinstance(error, Fault):
        return Agreement(DIFFERS, str(error), tolerance=options.tolerance)
    if isinstance(error, Unchecked):
        return Agreement(UNCHECKED, str(error), cause=error.cause, is_own_fault=error.is_own_fault)
    failure, what = CallFails.of(error, is_own=True), "the check"
    if failure is error:
        what = "its call" if failure.is_own else "the reference's call"
    words = f"{what} fails: {failure}"
    return Agreement(UNCHECKED, words, cause=failure.cause, is_own_fault=failure.is_own)


def _with_errors(found: Agreement, comparer: Comparer) -> Agreement:
    def greatest(name: str) -> float | None:
        sizes = (size for one in comparer.outcomes for size in getattr(one, name))
        return size if math.isfinite(size := max(sizes, default=math.inf)) else None

    faults = [one for one in comparer.outcomes if one.fault]
    needed = greatest("unexcused") if faults and all(f.is_of_precision for f in faults) else None
    return replace(
        found,
        largest_error=greatest("largest"),
        relative_error=greatest("relative"),
        tolerance=comparer.options.tolerance,
        passing_tolerance=_rounded_up(needed) if needed else None,
    )


def _rounded_up(size: float) -> float:
    """To two digits, with a little room, since a kernel may sum in another order each time."""
    unit = 10.0 ** (math.floor(math.log10(size)) - 1)
    return float(f"{math.ceil(1.02 * size / unit) * unit:.2g}")
