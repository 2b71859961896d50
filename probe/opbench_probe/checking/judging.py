"""Judges one call of each side on the same inputs.

Values that are not within their dtype's bounds get four further chances, each of which costs calls
of the reference: it leaves them unwritten; they are random; they are no further from its result in
float64 than its own; or a rounding error in the inputs moves them as much.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import torch

from opbench_probe.checking import randomness
from opbench_probe.checking.findings import CallFails, Fault, Unchecked
from opbench_probe.checking.instance import Observation
from opbench_probe.checking.matching import Match, matches_of
from opbench_probe.checking.pairs import UNRELATED, Pair
from opbench_probe.checking.precision import (
    Bounds,
    bounds_for,
    distance,
    errors_of,
    failure_in_words,
    usual_size,
)
from opbench_probe.checking.values import pieces_of
from opbench_probe.messages.checking import Run

_NUDGES = 4
_FEW_VALUES = 64  # So few are too few for the reference's own error to be a measure.
_SLIGHT, _FAR_MORE = 1e-3, 2
_RARE, _MANY = 1e-3, 1 << 24


class Options(NamedTuple):
    tolerance: float | None = None
    only_form: bool = False
    is_of_builds: bool = False
    makes_own_inputs: bool = False  # The two sides do not share one `init`.
    looks_faster: bool = True


class Side(Protocol):
    def observe(self, run: Run, like: Observation | None = None) -> Observation: ...
    def gain_from_repeats(self, number: int) -> float: ...


@dataclass
class Judgement:
    pairs: list[Pair]
    fault: str | None = None
    is_of_precision: bool = False  # A tolerance could excuse the fault.


class Judge:
    def __init__(self, own: Side, reference: Side, options: Options) -> None:
        self._own, self._reference, self._is_of_builds = own, reference, options.is_of_builds
        self._tolerance, self._only_form = options.tolerance, options.only_form
        self.random: set[str] = set()  # The names of the values that are.
        self.notes: list[str] = []
        self.only_measures = False  # It is wrong, and only the size of its error is still wanted.
        self._is_known_plain = False  # The reference writes all its values, and none is random.

    def judge(self, runs: tuple[Run, Run], found: Observation, expected: Observation) -> Judgement:
        """`runs` are how the variant and the reference were called."""
        try:
            matches = matches_of(found, expected, self.notes, self._is_of_builds)
        except Fault as fault:
            return Judgement([], str(fault))
        pairs = [self._pair(match, expected) for match in matches]
        # Statistics take many calls, and fresh inputs would have much the same.
        left_out = self.random if runs[1].draw else ()
        unvalued = [pair for pair in pairs if self._only_form or pair.name in left_out]
        valued = [pair for pair in pairs if not any(pair is one for one in unvalued)]
        failing = [pair for pair in valued if not pair.measure()]
        try:
            for pair in unvalued:
                self._require_no_nan(pair)
            if failing and not self._is_known_plain:
                count = len(failing)
                failing = self._less_random(runs, self._less_unwritten(runs[1], failing), expected)
                self._is_known_plain = (
                    not self.random
                    and len(failing) == count
                    and all(pair.distance.compared == len(pair.own.flat) for pair in failing)
                )
            for pair in [*failing, *(unvalued if self._only_form else ())]:
                self._require_its_form(pair)
            if failing and not self.only_measures:
                failing = self._less_sensitive(runs[1], self._less_exact(runs[1], failing))
                failing = self._less_spread_jumps(runs[1], failing)
            for pair in [] if failing else pairs:
                if pair.expected.label.needs_gradient and not pair.own.label.needs_gradient:
                    raise Fault(f"{pair.name} has no gradient, and the reference's has one")
        except Fault as fault:
            return Judgement(valued, str(fault))
        valued = [pair for pair in valued if pair.name not in self.random]
        if not failing:
            return Judgement(valued)
        if not self.only_measures and (count := self._unwritten_by_it(runs[0], failing[0])):
            total = len(failing[0].own.flat)
            words = f"{failing[0].name} is left unwritten in {count:,} of {total:,} values"
            return Judgement([], words)
        words = failure_in_words(failing[0].own, failing[0].expected, failing[0].bounds.norm)
        return Judgement(valued, f"{failing[0].name} {words}", is_of_precision=True)

    def _pair(self, match: Match, expected: Observation) -> Pair:
        precision = match.expected.label.precision
        is_tf32 = precision == "float32" and expected.about.uses_tf32  # It has float16's 10 bits.
        bounds = bounds_for("float16" if is_tf32 else precision)
        if self._tolerance is not None:
            bounds = Bounds(self._tolerance, math.inf, math.inf)
        before = match.before if self._tolerance is None else None
        return Pair(match.name, match.own, match.expected, bounds, before)

    def _require_its_form(self, pair: Pair) -> None:
        own, expected = pair.own.label, pair.expected.label
        if own.form != expected.form:
            raise Fault(f"{pair.name} is {own.form} in place of {expected.form}")
        if own.shape != expected.shape:  # It is sparse, or nested.
            counts = f"{len(pair.own.flat):,} values in place of {len(pair.expected.flat):,}"
            raise Fault(f"{pair.name} holds {counts}")

    def _require_no_nan(self, pair: Pair) -> None:
        if _has_nan(pair.own.flat) and not _has_nan(pair.expected.flat):
            raise Fault(f"{pair.name} turns NaN")

    def _counterparts(self, run: Run, pairs: list[Pair]) -> Iterator[tuple[Pair, torch.Tensor]]:
        """Call the reference in that way, and yield each pair with the values that it gives."""
        other = self._reference.observe(run)
        for pair in pairs:
            values = other.like(pair.expected)
            if pair.has_its_form and values and values.label.shape == pair.expected.label.shape:
                yield pair, values.flat.to(pair.expected.flat.device)

    def _less_unwritten(self, run: Run, failing: list[Pair]) -> list[Pair]:
        try:
            marked = [*self._counterparts(replace(run, way="marking"), failing)]
        except Exception:  # It objects to being watched.
            marked = [*self._counterparts(replace(run, way="other filler"), failing)]
        for pair, flat in marked:
            for found, wanted, again in pieces_of(pair.own.flat, pair.expected.flat, flat):
                if (places := _is_marked(again, wanted)).any():
                    pair.leave_out(found, wanted, places)
        return [pair for pair in failing if not pair.measure()]

    def _unwritten_by_it(self, run: Run, pair: Pair) -> int:
        again = self._own.observe(replace(run, way="other filler")).like(pair.own)
        if not again or len(again.flat) != len(pair.own.flat):
            return 0
        return sum(
            int((_is_marked(second, first) & ~_is_same(first, wanted.to(first.device))).sum())
            for first, second, wanted in pieces_of(pair.own.flat, again.flat, pair.expected.flat)
        )

    def _less_random(
        self, runs: tuple[Run, Run], failing: list[Pair], expected: Observation
    ) -> list[Pair]:
        found: dict[str, Pair] = {}
        # A few random values may repeat by chance. A generator of its own shows at once.
        for seed in range(1, 1 + (randomness.CALLS if expected.about.is_random else 1)):
            if len(found) == len(failing):
                break
            again = self._reference.observe(replace(runs[1], seed=seed))
            for pair in failing:
                if values := again.like(pair.expected):
                    bounds = bounds_for(values.label.precision)
                    if not Pair(pair.name, values, pair.expected, bounds).measure():
                        found[pair.name] = pair
        if found:
            self.random |= {*found}
            self._hold_to_its_moments(runs, [*found.values()])
        return [pair for pair in failing if pair.name not in found]

    def _hold_to_its_moments(self, runs: tuple[Run, Run], pairs: list[Pair]) -> None:
        moments: list[list[list[randomness.Moments]]] = [[[], []] for _ in pairs]
        for pair in pairs:
            self._require_no_nan(pair)
            if pair.own.label.dtype != pair.expected.label.dtype:
                self._require_its_form(pair)
        varies = [False] * len(pairs)  # In its shape.
        for seed in range(1, randomness.CALLS + 1):
            for number, (side, run) in enumerate(zip((self._own, self._reference), runs)):
                observation = side.observe(replace(run, seed=seed))
                for place, pair in enumerate(pairs):
                    first = (pair.own, pair.expected)[number]
                    values = observation.like(first) or first
                    varies[place] |= bool(number) and values.label.shape != first.label.shape
                    own = randomness.moments_of(values.flat, pair.expected.flat)
                    moments[place][number].append(own)
        for pair, (now, was), has_any_shape in zip(pairs, moments, varies):
            if not has_any_shape:
                self._require_its_form(pair)
            if fault := randomness.fault_in(now, was, pair.bounds.norm):
                raise Fault(f"{pair.name} {fault}")

    def _less_exact(self, run: Run, failing: list[Pair]) -> list[Pair]:
        are_far_off = [pair.distance.relative > UNRELATED for pair in failing]
        if any(is_far and len(pair.own.flat) > _MANY for pair, is_far in zip(failing, are_far_off)):
            return failing  # A call in float64 might not fit, and would leave it unchecked.
        try:
            for pair, flat in self._counterparts(replace(run, way="float64"), failing):
                is_narrow = pair.own.flat.is_floating_point() and pair.own.flat.element_size() < 4
                pair.exact = flat.float() if is_narrow else flat
        except Exception as error:  # Not every reference can be widened.
            if (failure := CallFails.of(error)).is_for_lack_of_room and not any(are_far_off):
                why = f"its values differ a little, and the reference in float64 fails: {failure}"
                raise Unchecked(why, failure.cause, is_own_fault=True) from None
        if excused := [pair for pair in failing if pair.is_near_the_exact()]:
            # Wide copies do not alias as the inputs do. Narrow copies show whether that matters.
            for pair, flat in self._counterparts(replace(run, way="on copies"), excused):
                copied = pair.expected._replace(flat=flat)
                bounds = bounds_for(pair.expected.label.precision)
                pair.is_excused = Pair("", copied, pair.expected, bounds, pair.before).measure()
        for pair in failing if excused and not all(pair.is_excused for pair in excused) else ():
            pair.exact = None
        return [pair for pair in failing if not pair.is_excused]

    def _less_sensitive(self, run: Run, failing: list[Pair]) -> list[Pair]:
        """Leave out the rare places at which the reference jumps, or its terms cancel."""
        hopeful = [pair for pair in failing if _places_to_excuse(pair) is not None]
        copies = [
            replace(p, expected=p.expected._replace(flat=p.expected.flat.clone())) for p in hopeful
        ]
        for nudge in range(1, _NUDGES + 1):
            if not (left := [p for p, one in zip(copies, hopeful) if not one.is_excused]):
                break
            try:
                moved = [*self._counterparts(replace(run, nudge=nudge), left)]
            except Exception:  # Such inputs are none for this operator.
                break
            for pair, flat in moved:
                for found, wanted, again in pieces_of(pair.own.flat, pair.expected.flat, flat):
                    pair.leave_out(found, wanted, _is_as_far(again, found.to(again.device), wanted))
            for pair, original in zip(copies, hopeful):
                original.is_excused = pair.measure() or pair.is_near_the_exact()
        return [pair for pair in failing if not pair.is_excused]

    def _less_spread_jumps(self, run: Run, failing: list[Pair]) -> list[Pair]:
        """Excuse a slight error if a rounding error in the inputs moves the reference far more.

        A kernel that quantises its input spreads each jump over a row, and cannot be widened.
        """
        slight = [p for p in failing if p.exact is None and 0 < p.distance.relative < _SLIGHT]
        if slight and self._tolerance is None:
            with suppress(Exception):  # Such inputs are none for this operator.
                for pair, flat in self._counterparts(replace(run, nudge=1), slight):
                    moved = distance(pair.expected._replace(flat=flat), pair.expected)
                    is_further = moved.norm > _FAR_MORE * pair.distance.norm
                    pair.is_excused = is_further and 2 * moved.largest > pair.distance.largest
        return [pair for pair in failing if not pair.is_excused]


def _places_to_excuse(pair: Pair) -> int | None:
    """Count the values that are far off. Return None if they are too many to be accidents."""
    total, usual = len(pair.own.flat), usual_size(pair.expected.flat)
    bound = bounds_for(pair.expected.label.precision).largest
    pieces = errors_of(pair.own, pair.expected, None, usual)
    count = sum(int((errors > bound * (sizes + usual)).sum()) for [(errors, sizes, _)] in pieces)
    return count if total <= _FEW_VALUES or 0 < count <= max(2, _RARE * total) else None


def _is_as_far(moved: torch.Tensor, found: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Find the places at which the nudged reference lies as far off as the variant."""
    if not wanted.is_floating_point():
        return moved == found
    now, was = found.double(), wanted.double()
    is_as_far = (now - was).abs() <= 1.01 * (moved.double() - was).abs()
    if len(was) > _FEW_VALUES:  # Those that are hardly off must go on counting.
        bound = bounds_for(str(wanted.dtype).removeprefix("torch.")).largest
        is_as_far &= (now - was).abs() > bound * (was.abs() + usual_size(wanted))
    return is_as_far & now.isfinite()


def _is_marked(marked: torch.Tensor, filled: torch.Tensor) -> torch.Tensor:
    """Find the places that hold the marker after one call, and something else after another."""
    if marked.is_floating_point():
        return marked.double().isnan() & ~filled.double().isnan()
    is_marker = marked.view(torch.uint8).view(len(marked), -1).eq(0xFF).all(1)
    is_filler = filled.view(torch.uint8).view(len(filled), -1).eq(0x7E).all(1)
    return is_marker & is_filler


def _is_same(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return (one.double() == other.double()) | other.double().isnan()


def _has_nan(flat: torch.Tensor) -> bool:
    return any(bool(piece.double().isnan().any()) for [piece] in pieces_of(flat))
