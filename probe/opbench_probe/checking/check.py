"""Checks a call against its reference on the timed inputs, on modified ones, and on fresh ones."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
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

_FRESH_DRAWS, _SLOW_DRAW_S = 2, 1.0  # Fresh inputs are made twice, or once if that is slow.
_LARGEST_TO_DRAW = 1 << 27  # In elements. A second set of larger inputs may not fit in memory.


def check(own: Subject, reference: Side, options: Options) -> Agreement:
    comparer = Comparer(own, reference, options)
    try:
        found = _verdict(comparer)
    except Exception as error:
        # A fault that was already found stands, even if a later step raises.
        if not comparer.fault:
            return _ended_early(error, options)
        return replace(
            _with_errors(Agreement(DIFFERS, comparer.fault), comparer), passing_tolerance=None
        )
    return found if found.cause else _with_errors(found, comparer)


def _verdict(comparer: Comparer) -> Agreement:
    options, given = comparer.options, comparer.compare(Run(), Run())
    if given.fault and options.makes_own_inputs and given.own.unshared and given.theirs.unshared:
        words = "the call and its reference create different inputs"
        return Agreement(OTHER_INPUTS, words, cause=INPUTS_DIFFER)
    comparer.count(given)
    if given.own.crcs and not given.fault:
        _require_a_new_output(comparer, given)
    if not options.only_form:
        _check_on_fresh_inputs(comparer, given, is_prepared=change_each_input(comparer, given))
    if comparer.fault:
        return Agreement(DIFFERS, comparer.fault)
    _require_no_gain_from_repeats(comparer, given)
    if options.only_form:
        return Agreement(FORM_ONLY, "the benchmark sets opbench_check_values = False")
    if comparer.judge.random:
        words = "the output is random, and its mean and spread match the reference's"
        return Agreement(FORM_ONLY, words)
    if not any(one.largest for one in comparer.outcomes):
        raise Unchecked("the reference returns no values to compare", NO_NUMBERS)
    return Agreement(SAME, "; ".join(dict.fromkeys(comparer.judge.notes)) or None)


def _require_a_new_output(comparer: Comparer, given: Outcome) -> None:
    """Raise `Fault` if new inputs and a new seed change only the reference's output."""
    pairs = [given.matcher.changeable(one) for one in given.matcher.theirs if one.is_float]
    numbers = (sorted({n for pair in pairs for n in pair[side]}) for side in (0, 1))
    try:
        found = comparer.observe(*(replace(comparer.given, seed=1, changed=own) for own in numbers))
    except CallFails:
        return
    if crcs_of(found[0]) == given.own.crcs and crcs_of(found[1]) != given.theirs.crcs:
        raise Fault("the output stays the same when the inputs change")


def _check_on_fresh_inputs(comparer: Comparer, given: Outcome, is_prepared: bool) -> None:
    """Compare both sides on new random inputs, if the benchmark can make them."""
    own, notes = comparer.own, comparer.judge.notes
    is_too_large = sum(one.size for one in own.timed.described) > _LARGEST_TO_DRAW
    # A copy that the call prepared from an input, such as a packed weight, would go stale if that
    # input were overwritten. Such a call needs a newly built benchmark.
    if not own.can_draw or is_too_large or (is_prepared and not own.can_be_remade):
        return
    for draw in range(1, _FRESH_DRAWS + 1):
        if comparer.is_settled:
            return
        run, started_s = Run(draw, own.can_be_remade), time.monotonic()
        try:
            outcome = comparer.compare(run, run)
        except CallFails as failure:
            if failure.is_own and not failure.is_out_of_memory_or_time:
                raise Fault(f"on fresh inputs, the call fails: {failure}") from None
            notes.append(f"the call was not checked on fresh inputs: {failure}")
            return
        if outcome.fault and outcome.theirs.unshared > given.theirs.unshared:
            notes.append(
                "the call was not checked on fresh inputs: seeding does not reproduce them"
            )
            return
        comparer.count(outcome, "on fresh inputs, ")
        if time.monotonic() - started_s > _SLOW_DRAW_S:
            return


def _require_no_gain_from_repeats(comparer: Comparer, given: Outcome) -> None:
    """Raise `Fault` if the call, unlike the reference, is fast only when its inputs repeat."""
    floats = (one for one in largest_inputs(given.matcher.theirs, comparer) if one.is_float)
    largest = next(floats, None)
    if not (largest and comparer.options.looks_faster) or comparer.given.is_remade:
        return
    own, theirs = given.matcher.changeable(largest)
    try:
        gain = comparer.own.gain_from_repeats(own[0]) if own else 0
        if gain <= MOST_GAIN or gain <= MOST_GAIN * comparer.reference.gain_from_repeats(theirs[0]):
            return
    except Exception:  # The operator may reject the scaled values.
        return
    raise Fault(
        f"the call is fast only while its inputs stay the same: it takes {gain:.0f} times "
        f"as long once the input {largest.form} has changed"
    )


def _ended_early(error: Exception, options: Options) -> Agreement:
    if isinstance(error, Fault):
        return Agreement(DIFFERS, str(error), tolerance=options.tolerance)
    if isinstance(error, Unchecked):
        return Agreement(UNCHECKED, str(error), cause=error.cause, is_own_fault=error.is_own_fault)
    failure, what = CallFails.of(error, is_own=True), "the check"
    if failure is error:
        what = "the checked call" if failure.is_own else "the reference's call"
    words = f"{what} fails: {failure}"
    return Agreement(UNCHECKED, words, cause=failure.cause, is_own_fault=failure.is_own)


def _with_errors(found: Agreement, comparer: Comparer) -> Agreement:
    """Add the largest errors to the agreement, and the tolerance that would let it pass."""
    outcomes, needed = comparer.outcomes, None
    faults = [one for one in outcomes if one.fault]
    if faults and all(one.is_of_precision for one in faults):
        needed = _finite_max(error for one in outcomes for error in one.unexcused)
    return replace(
        found,
        largest_error=_finite_max(error for one in outcomes for error in one.largest),
        relative_error=_finite_max(error for one in outcomes for error in one.relative),
        tolerance=comparer.options.tolerance,
        passing_tolerance=_rounded_up(needed) if needed else None,
    )


def _finite_max(errors: Iterable[float]) -> float | None:
    largest = max(errors, default=math.inf)
    return largest if math.isfinite(largest) else None


def _rounded_up(size: float) -> float:
    """Add a margin of 2%, and round up to two significant digits.

    The margin is there because a kernel may sum in a different order each time.
    """
    unit = 10.0 ** (math.floor(math.log10(size)) - 1)
    return float(f"{math.ceil(1.02 * size / unit) * unit:.2g}")
