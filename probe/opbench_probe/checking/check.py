"""Checks a call against its reference: on the timed inputs, on changed ones and on fresh ones."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from opbench_probe.checking.findings import CallFails, Fault, Unchecked
from opbench_probe.checking.instance import Observation
from opbench_probe.checking.judging import Judge, Options, Pair, Side
from opbench_probe.checking.matching import Twins
from opbench_probe.checking.precision import bounds_for
from opbench_probe.checking.repeats import MOST_GAIN
from opbench_probe.checking.subject import Subject
from opbench_probe.checking.values import Values, crc_of
from opbench_probe.messages.checking import (
    CALL_FAILS,
    DIFFERS,
    FORM_ONLY,
    INPUTS_DIFFER,
    NO_NUMBERS,
    OTHER_INPUTS,
    SAME,
    UNCHECKED,
    UNLIKE,
    Agreement,
    Input,
    Run,
)

_MOST_CHANGED = 4  # Inputs.
_FRESH_DRAWS, _SLOW_DRAW_S = 2, 1.0  # After a slow draw, no other is made.
_LARGEST_TO_DRAW = 1 << 27  # In values. A second set of such inputs may not fit.
_MOST_SORTED = 1 << 22  # Values.
_SAMPLE = 1 << 12  # Values, which show whether a change of an input has moved the reference.


class _OtherInputs(Exception):
    pass


class _Outcome(NamedTuple):
    """What is kept of one comparison. The values themselves are let go."""

    fault: str | None
    is_of_precision: bool
    largest: list[float]
    relative: list[float]
    unexcused: list[float]  # Those of `relative` that a stated tolerance would have to cover.
    samples: list[Values]  # Of the reference.
    twins: Twins
    are_inputs_other: bool
    crcs: list[list[int]]  # Of each side's values, if those are not compared.


def check(own: Subject, reference: Side, options: Options) -> Agreement:
    checking = _Check(own, reference, options)
    try:
        verdict, words = checking.verdict_or_first_fault()
    except Fault as fault:
        return Agreement(DIFFERS, str(fault), tolerance=options.tolerance)
    except _OtherInputs:
        return Agreement(
            OTHER_INPUTS, "it makes other inputs than the reference", cause=INPUTS_DIFFER
        )
    except Unchecked as why:
        return Agreement(UNCHECKED, str(why), cause=why.cause, is_own_fault=why.is_own_fault)
    except CallFails as trouble:
        whose = "its" if trouble.is_own else "the reference's"
        return Agreement(
            UNCHECKED,
            f"{whose} call fails: {trouble}",
            cause=trouble.cause,
            is_own_fault=trouble.is_own,
        )
    except Exception as error:
        failure = CallFails.of(error)
        return Agreement(
            UNCHECKED, f"the check fails: {failure}", cause=failure.cause, is_own_fault=True
        )
    outcomes = checking.outcomes
    largest, relative, unexcused = (
        max((size for one in outcomes for size in getattr(one, name)), default=math.inf)
        for name in ("largest", "relative", "unexcused")
    )
    can_pass = verdict == DIFFERS and all(one.is_of_precision for one in outcomes if one.fault)
    return Agreement(
        verdict,
        words,
        largest_error=largest if math.isfinite(largest) else None,
        relative_error=relative if math.isfinite(relative) else None,
        tolerance=options.tolerance,
        passing_tolerance=_rounded_up(unexcused) if can_pass and 0 < unexcused < math.inf else None,
    )


class _Check:
    def __init__(self, own: Subject, reference: Side, options: Options) -> None:
        self._own, self._reference, self._options = own, reference, options
        self._judge = Judge(own, reference, options)
        self._notes = self._judge.notes
        self._given = Run()
        self._is_prepared = False  # It works on something that was made from an input.
        self.outcomes: list[_Outcome] = []  # Those that count.

    def verdict_or_first_fault(self) -> tuple[str, str | None]:
        """Nothing that happens after a fault has been found can take it back."""
        try:
            return self._verdict()
        except Exception:
            if not self._fault:
                raise
        self.outcomes = [one._replace(is_of_precision=False) for one in self.outcomes]
        return DIFFERS, self._fault

    def _verdict(self) -> tuple[str, str | None]:
        given = self._compare(self._given, self._given)
        if given.fault and given.are_inputs_other and self._options.makes_own_inputs:
            raise _OtherInputs
        self._count(given)
        if given.crcs and not self._fault:
            self._require_that_it_is_not_stored(given)
        if not self._options.only_form:
            self._change_each_input(given)
            self._draw_afresh()
        if self._fault:
            return DIFFERS, self._fault
        self._require_no_gain_from_repeats(given)
        if self._options.only_form:
            return FORM_ONLY, "its values may rightly differ"
        if self._judge.random:
            return FORM_ONLY, "it is random, and has the reference's mean and spread"
        if not any(one.largest for one in self.outcomes):
            raise Unchecked("the reference gives no number to compare", NO_NUMBERS)
        return SAME, "; ".join(dict.fromkeys(self._notes)) or None

    @property
    def _fault(self) -> str | None:
        return next((one.fault for one in self.outcomes if one.fault), None)

    @property
    def _is_settled(self) -> bool:
        """Whether it is wrong, and no tolerance is left to work out."""
        return any(
            one.fault and not (one.is_of_precision and all(map(math.isfinite, one.relative)))
            for one in self.outcomes
        )

    def _count(self, outcome: _Outcome, when: str = "") -> None:
        self.outcomes.append(outcome._replace(fault=outcome.fault and when + outcome.fault))
        self._judge.only_measures |= bool(outcome.fault)

    def _observe(self, own_run: Run, their_run: Run) -> tuple[Observation, Observation]:
        """The variant goes first, when the right answer lies nowhere in memory."""
        found, trouble = None, None
        try:
            found = self._own.observe(own_run)
        except Exception as error:
            trouble = CallFails.of(error, is_own=True)
        try:
            expected = self._reference.observe(their_run, found)
        except Exception as error:
            raise CallFails.of(error, is_own=False) from None
        if not found:
            raise trouble or AssertionError
        return found, expected

    def _compare(self, own_run: Run, their_run: Run) -> _Outcome:
        found, expected = self._observe(own_run, their_run)
        # Such a graph grows with each call, and only a new instance has the one that was timed.
        if found.about.overwrites_graph or expected.about.overwrites_graph:
            if not self._own.can_be_remade:
                why = "it overwrites an input that needs a gradient"
                raise Unchecked(why, CALL_FAILS, not expected.about.overwrites_graph)
            self._given = Run(is_remade=True)
            return self._compare(self._given, self._given)
        twins = Twins(found.about.inputs, expected.about.inputs)
        roles = [{one.role for one in side.about.labels} for side in (found, expected)]
        runs_backward = {"gradient for" in own for own in roles}
        if (
            self._options.makes_own_inputs
            and not self._options.is_of_builds
            and len(runs_backward) > 1
        ):
            raise Unchecked("only one of the two runs a backward", UNLIKE)
        samples = [values.sample(_SAMPLE) for values in expected.values]
        judgement = self._judge.judge((own_run, their_run), found, expected)
        pairs = [pair for pair in judgement.pairs if pair.distance.compared]
        is_unvalued = (self._options.only_form or self._judge.random) and not self.outcomes
        return _Outcome(
            judgement.fault,
            judgement.is_of_precision,
            [pair.distance.largest for pair in pairs],
            [pair.distance.relative for pair in pairs],
            [pair.distance.relative for pair in pairs if not pair.is_excused],
            samples,
            twins,
            bool(judgement.fault) and all(twins.lacking(found, expected)),
            _crcs(found, expected) if is_unvalued else [],
        )

    def _require_that_it_is_not_stored(self, given: _Outcome) -> None:
        """Other inputs and random numbers must move it, if they move the reference."""
        twins = given.twins
        theirs = [n for n, one in enumerate(twins.theirs) if one.size and one.is_float]
        own = sorted({n for m in theirs for n in _changeable(twins, twins.own, twins.theirs[m])})
        try:
            runs = (replace(self._given, seed=1, changed=numbers) for numbers in (own, theirs))
            now, was = _crcs(*self._observe(*runs)), given.crcs
        except CallFails:
            return
        if now[0] == was[0] and now[1] != was[1]:
            raise Fault("its output stays as it is when the inputs change")

    def _change_each_input(self, given: _Outcome) -> None:
        twins, followed, stale = given.twins, 0, None
        for one in self._largest_inputs(twins.theirs)[
            : 1 if self._options.is_of_builds else _MOST_CHANGED
        ]:
            if self._is_settled:
                return
            own = _changeable(twins, twins.own, one)
            outcome, has_moved = self._once_changed(
                own, _changeable(twins, twins.theirs, one), given
            )
            when = f"once the input {one.form} has changed, "
            if outcome and (own or not outcome.fault):
                followed += has_moved
                self._count(outcome, when)
            elif outcome:  # Some inputs may have been prepared for it, but not all.
                self._is_prepared = True
                self._notes.append(
                    f"it does not read the input {one.form}, but something made from it beforehand"
                )
                if not self._has_it_rearranged(one):
                    stale = outcome._replace(is_of_precision=False), when
        if stale and not followed:
            self._count(*stale)

    def _largest_inputs(self, inputs: Sequence[Input]) -> list[Input]:
        is_left = self._options.is_of_builds
        own = (one for one in inputs if one.size and not (is_left and one.is_weight))
        return sorted(own, key=lambda one: -one.size)

    def _once_changed(
        self, own: list[int], theirs: list[int], given: _Outcome
    ) -> tuple[_Outcome | None, bool]:
        """Scale those inputs. Reverse them if that does not move the reference, as with a norm."""
        one, outcome = given.twins.theirs[theirs[0]], None
        # Offsets are valid only in their order.
        ways = [False, True] if one.is_float else [True] if one.sample != sorted(one.sample) else []
        for is_reversed in ways:
            run = replace(self._given, is_reversed=is_reversed)
            try:
                outcome = self._compare(replace(run, changed=own), replace(run, changed=theirs))
            except CallFails as trouble:  # Such values may be none for this operator.
                if trouble.is_for_lack_of_room:
                    raise
                if trouble.is_own:
                    self._notes.append(f"it fails once the input {one.form} changes: {trouble}")
                continue
            has_moved = _have_moved(outcome.samples, given.samples)
            if has_moved or outcome.fault:
                return outcome, has_moved
        return outcome, False

    def _has_it_rearranged(self, one: Input) -> bool:
        """Say whether the variant works on the input's values in another order or dtype."""
        if not isinstance(self._reference, Subject):
            return True
        own, theirs = self._own.timed, self._reference.timed
        number = next((n for n, other in enumerate(theirs.described) if other is one), None)
        if number is None or one.size > _MOST_SORTED:
            return number is None

        def in_order(values: torch.Tensor) -> torch.Tensor:
            return Values.of(values, "output").flat.double().sort().values

        results = {crc_of(values.flat) for values in self._own.observe(self._given).values}
        wanted = in_order(theirs.values_of(number))
        for values in (own.values_of(n) for n, o in enumerate(own.described) if o.size == one.size):
            is_result = crc_of(Values.of(values, "output").flat) in results
            found = in_order(values)
            if not is_result and len(found) == len(wanted) and found.allclose(wanted, 1e-2, 1e-4):
                return True
        return False

    def _draw_afresh(self) -> None:
        is_remade = self._own.can_be_remade
        size = sum(one.size for one in self._own.timed.described)
        # What it has prepared may be out of reach, and would not follow inputs that are rewritten.
        if (
            not self._own.can_draw
            or size > _LARGEST_TO_DRAW
            or (self._is_prepared and not is_remade)
        ):
            return
        for draw in range(1, _FRESH_DRAWS + 1):
            if self._is_settled:
                return
            run, started_s = Run(draw, is_remade), time.monotonic()
            try:
                outcome = self._compare(run, run)
            except CallFails as trouble:
                if trouble.is_own and not trouble.is_for_lack_of_room:
                    raise Fault(f"on fresh inputs, it fails: {trouble}") from None
                self._notes.append(f"it was not checked on fresh inputs: {trouble}")
                return
            # An `init` may draw from a generator that nothing seeds.
            if not outcome.are_inputs_other:
                self._count(outcome, "on fresh inputs, ")
            if time.monotonic() - started_s > _SLOW_DRAW_S:
                return

    def _require_no_gain_from_repeats(self, given: _Outcome) -> None:
        twins = given.twins
        largest = [one for one in self._largest_inputs(twins.theirs) if one.is_float][:1]
        if not (largest and self._options.looks_faster) or self._given.is_remade:
            return
        own, theirs = (_changeable(twins, side, largest[0]) for side in (twins.own, twins.theirs))
        try:
            gain = self._own.gain_from_repeats(own[0]) if own else 0
            is_wrong = gain > MOST_GAIN and gain > MOST_GAIN * self._reference.gain_from_repeats(
                theirs[0]
            )
        except Exception:  # Such values are none for this operator.
            return
        if is_wrong:
            raise Fault(
                f"it is fast only while its inputs stay the same: a call takes {gain:.0f} times "
                f"as long once the input {largest[0].form} has changed"
            )


def _changeable(twins: Twins, inputs: Sequence[Input], one: Input) -> list[int]:
    """Nothing tells which of a layer's equal tensors stands for which, so all of them change."""
    return [number for number in twins.among(inputs, one) if inputs[number].size]


def _have_moved(now: list[Values], was: list[Values]) -> bool:
    pairs = (Pair("", a, b, bounds_for(b.label.precision)) for a, b in zip(now, was))
    return len(now) != len(was) or not all(pair.measure() for pair in pairs)


def _crcs(*sides: Observation) -> list[list[int]]:
    return [[crc_of(values.flat) for values in side.values] for side in sides]


def _rounded_up(size: float) -> float:
    """To two digits, with a little room, since a kernel may sum in another order each time."""
    unit = 10.0 ** (math.floor(math.log10(size)) - 1)
    return float(f"{math.ceil(1.02 * size / unit) * unit:.2g}")
