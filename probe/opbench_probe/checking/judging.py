"""Decides whether one call's results agree with the reference's on the same inputs.

Values outside their dtype's error bounds are still accepted in four cases, each of which takes
further calls of the reference to establish: the reference leaves them unwritten; they are random;
they are about as close to the reference's float64 result as the reference itself is; or a rounding
error in the inputs moves the reference's values just as far.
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
from opbench_probe.checking.poison import FILLER, MARKER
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
# In an output with at most this many values, any number of them may be excused as sensitive to
# rounding.
_FEW_VALUES = 64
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
    is_of_precision: bool = False  # A larger tolerance could excuse the fault.


class Judge:
    def __init__(self, own: Side, reference: Side, options: Options) -> None:
        self._own, self._reference, self._is_of_builds = own, reference, options.is_of_builds
        self._tolerance, self._only_form = options.tolerance, options.only_form
        self.random: set[str] = set()  # The names of the results that were found to be random.
        self.notes: list[str] = []
        # The call is known to be wrong, so only the size of its error is still needed.
        self.only_measures = False
        # Set once the reference is known to write all its values, none of them random.
        self._is_known_plain = False

    def judge(self, runs: tuple[Run, Run], found: Observation, expected: Observation) -> Judgement:
        """Compare the checked side's observation, `found`, with the reference's, `expected`.

        `runs` describes how each of the two was called, so that the calls can be repeated.
        """
        try:
            matches = matches_of(found, expected, self.notes, self._is_of_builds)
        except Fault as fault:
            return Judgement([], str(fault))
        pairs = [self._pair(match, expected) for match in matches]
        # Random results are not compared again on fresh inputs: that takes many calls, and would
        # show much the same.
        left_out = self.random if runs[1].draw else ()
        unvalued = [pair for pair in pairs if self._only_form or pair.name in left_out]
        valued = [pair for pair in pairs if not any(pair is one for one in unvalued)]
        failing = [pair for pair in valued if not pair.measure()]
        try:
            for pair in unvalued:
                self._require_no_nan(pair)
            if failing and not self._is_known_plain:
                count = len(failing)
                failing = self._excuse_unwritten(runs[1], failing)
                failing = self._excuse_random(runs, failing, expected)
                self._is_known_plain = (
                    not self.random
                    and len(failing) == count
                    and all(pair.distance.compared == len(pair.own.flat) for pair in failing)
                )
            for pair in [*failing, *(unvalued if self._only_form else ())]:
                self._require_same_form(pair)
            if failing and not self.only_measures:
                failing = self._excuse_by_float64(runs[1], failing)
                failing = self._excuse_ill_conditioned(runs[1], failing)
                failing = self._excuse_quantisation(runs[1], failing)
            if not failing:
                for pair in pairs:
                    if pair.expected.label.needs_gradient and not pair.own.label.needs_gradient:
                        raise Fault(f"{pair.name} has no gradient, but the reference's has one")
        except Fault as fault:
            return Judgement(valued, str(fault))
        valued = [pair for pair in valued if pair.name not in self.random]
        if not failing:
            return Judgement(valued)
        if not self.only_measures and (count := self._count_unwritten(runs[0], failing[0])):
            total = len(failing[0].own.flat)
            words = f"{failing[0].name} is left unwritten in {count:,} of {total:,} values"
            return Judgement([], words)
        words = failure_in_words(failing[0].own, failing[0].expected, failing[0].bounds.norm)
        return Judgement(valued, f"{failing[0].name} {words}", is_of_precision=True)

    def _pair(self, match: Match, expected: Observation) -> Pair:
        precision = match.expected.label.precision
        # TF32 has the same 10 bits of mantissa as float16.
        is_tf32 = precision == "float32" and expected.about.uses_tf32
        bounds = bounds_for("float16" if is_tf32 else precision)
        if self._tolerance is not None:
            bounds = Bounds(self._tolerance, math.inf, math.inf)
        before = match.before if self._tolerance is None else None
        return Pair(match.name, match.own, match.expected, bounds, before)

    def _require_same_form(self, pair: Pair) -> None:
        own, expected = pair.own.label, pair.expected.label
        if own.form != expected.form:
            raise Fault(f"{pair.name} is {own.form} instead of {expected.form}")
        if own.shape != expected.shape:  # Sparse or nested tensors of one shape may differ here.
            counts = f"{len(pair.own.flat):,} values instead of {len(pair.expected.flat):,}"
            raise Fault(f"{pair.name} holds {counts}")

    def _require_no_nan(self, pair: Pair) -> None:
        if _has_nan(pair.own.flat) and not _has_nan(pair.expected.flat):
            raise Fault(f"{pair.name} turns NaN")

    def _counterparts(self, run: Run, pairs: list[Pair]) -> Iterator[tuple[Pair, torch.Tensor]]:
        """Call the reference again as `run` describes, and yield each pair with its new values."""
        other = self._reference.observe(run)
        for pair in pairs:
            values = other.like(pair.expected)
            if pair.has_same_form and values and values.label.shape == pair.expected.label.shape:
                yield pair, values.flat.to(pair.expected.flat.device)

    def _excuse_unwritten(self, run: Run, failing: list[Pair]) -> list[Pair]:
        """Return the pairs that still fail once values unwritten by the reference are ignored."""
        try:
            marked = [*self._counterparts(replace(run, way="marking"), failing)]
        except Exception:  # The reference does not run under a dispatch mode.
            marked = [*self._counterparts(replace(run, way="other filler"), failing)]
        for pair, flat in marked:
            for found, wanted, again in pieces_of(pair.own.flat, pair.expected.flat, flat):
                if (places := _is_marked(again, wanted)).any():
                    pair.leave_out(found, wanted, places)
        return [pair for pair in failing if not pair.measure()]

    def _count_unwritten(self, run: Run, pair: Pair) -> int:
        """Count the values of the pair that the checked side leaves unwritten."""
        again = self._own.observe(replace(run, way="other filler")).like(pair.own)
        if not again or len(again.flat) != len(pair.own.flat):
            return 0
        return sum(
            int((_is_marked(second, first) & ~_is_same(first, wanted.to(first.device))).sum())
            for first, second, wanted in pieces_of(pair.own.flat, again.flat, pair.expected.flat)
        )

    def _excuse_random(
        self, runs: tuple[Run, Run], failing: list[Pair], expected: Observation
    ) -> list[Pair]:
        """Return the failing pairs that are not random, and compare the others statistically."""
        found: dict[str, Pair] = {}
        # A small random output may repeat by chance, so try many seeds if the reference drew from
        # torch's generator. One more call is enough to reveal a generator that is not seeded.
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
            self._require_same_moments(runs, [*found.values()])
        return [pair for pair in failing if pair.name not in found]

    def _require_same_moments(self, runs: tuple[Run, Run], pairs: list[Pair]) -> None:
        moments: list[list[list[randomness.Moments]]] = [[[], []] for _ in pairs]
        for pair in pairs:
            self._require_no_nan(pair)
            if pair.own.label.dtype != pair.expected.label.dtype:
                self._require_same_form(pair)
        varies = [False] * len(pairs)  # Whether the reference's shape is random too.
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
                self._require_same_form(pair)
            if fault := randomness.fault_in(now, was, pair.bounds.norm):
                raise Fault(f"{pair.name} {fault}")

    def _excuse_by_float64(self, run: Run, failing: list[Pair]) -> list[Pair]:
        """Return the pairs that also fail against the reference's result in float64."""
        are_far_off = [pair.distance.relative > UNRELATED for pair in failing]
        if any(is_far and len(pair.own.flat) > _MANY for pair, is_far in zip(failing, are_far_off)):
            return failing  # Running out of memory in float64 would hide a clear failure.
        try:
            for pair, flat in self._counterparts(replace(run, way="float64"), failing):
                is_narrow = pair.own.flat.is_floating_point() and pair.own.flat.element_size() < 4
                pair.exact = flat.float() if is_narrow else flat
        except Exception as error:  # Not every reference can be widened.
            if (failure := CallFails.of(error)).is_out_of_memory_or_time and not any(are_far_off):
                why = f"the values differ slightly, and the float64 reference fails: {failure}"
                raise Unchecked(why, failure.cause, is_own_fault=True) from None
        if excused := [pair for pair in failing if pair.is_near_the_exact()]:
            # The float64 call ran on copies, which do not share memory as the inputs may. Trust it
            # only if the reference gives its usual result on copies of the original dtype.
            for pair, flat in self._counterparts(replace(run, way="on copies"), excused):
                copied = pair.expected._replace(flat=flat)
                bounds = bounds_for(pair.expected.label.precision)
                pair.is_excused = Pair("", copied, pair.expected, bounds, pair.before).measure()
        if not all(pair.is_excused for pair in excused):
            for pair in failing:
                pair.exact = None
        return [pair for pair in failing if not pair.is_excused]

    def _excuse_ill_conditioned(self, run: Run, failing: list[Pair]) -> list[Pair]:
        """Return the pairs that still fail once their few ill-conditioned values are ignored.

        A value is ill-conditioned if a rounding error in the inputs moves the reference's value as
        far as the checked side's is off, as at a discontinuity or where terms cancel.
        """
        hopeful = [pair for pair in failing if _has_few_outliers(pair)]
        copies = [
            replace(p, expected=p.expected._replace(flat=p.expected.flat.clone())) for p in hopeful
        ]
        for nudge in range(1, _NUDGES + 1):
            if not (left := [p for p, one in zip(copies, hopeful) if not one.is_excused]):
                break
            try:
                moved = [*self._counterparts(replace(run, nudge=nudge), left)]
            except Exception:  # The operator may reject the nudged inputs.
                break
            for pair, flat in moved:
                for found, wanted, again in pieces_of(pair.own.flat, pair.expected.flat, flat):
                    pair.leave_out(found, wanted, _is_as_far(again, found.to(again.device), wanted))
            for pair, original in zip(copies, hopeful):
                original.is_excused = pair.measure() or pair.is_near_the_exact()
        return [pair for pair in failing if not pair.is_excused]

    def _excuse_quantisation(self, run: Run, failing: list[Pair]) -> list[Pair]:
        """Return the pairs that still fail once slight errors due to quantisation are excused.

        An error is excused if a rounding error in the inputs moves the reference much further. This
        is for kernels that quantise their input: one input that rounds the other way changes a
        whole row of the output, and such a kernel cannot be run in float64.
        """
        slight = [p for p in failing if p.exact is None and 0 < p.distance.relative < _SLIGHT]
        if slight and self._tolerance is None:
            with suppress(Exception):  # The operator may reject the nudged inputs.
                for pair, flat in self._counterparts(replace(run, nudge=1), slight):
                    moved = distance(pair.expected._replace(flat=flat), pair.expected)
                    is_further = moved.norm > _FAR_MORE * pair.distance.norm
                    pair.is_excused = is_further and 2 * moved.largest > pair.distance.largest
        return [pair for pair in failing if not pair.is_excused]


def _has_few_outliers(pair: Pair) -> bool:
    """Say whether so few of the pair's values are far off that rounding might explain them."""
    total, usual = len(pair.own.flat), usual_size(pair.expected.flat)
    bound = bounds_for(pair.expected.label.precision).largest
    pieces = errors_of(pair.own, pair.expected, None, usual)
    count = sum(int((errors > bound * (sizes + usual)).sum()) for [(errors, sizes, _)] in pieces)
    return total <= _FEW_VALUES or 0 < count <= max(2, _RARE * total)


def _is_as_far(moved: torch.Tensor, found: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Return a mask of the elements where `moved` is at least as far from `wanted` as `found` is.

    `wanted` is the reference's result, `moved` is its result on inputs changed by a rounding error,
    and `found` is the checked side's result.
    """
    if not wanted.is_floating_point():
        return moved == found
    now, was = found.double(), wanted.double()
    is_as_far = (now - was).abs() <= 1.01 * (moved.double() - was).abs()
    if len(was) > _FEW_VALUES:  # Small errors must still count towards the norm.
        bound = bounds_for(str(wanted.dtype).removeprefix("torch.")).largest
        is_as_far &= (now - was).abs() > bound * (was.abs() + usual_size(wanted))
    return is_as_far & now.isfinite()


def _is_marked(marked: torch.Tensor, filled: torch.Tensor) -> torch.Tensor:
    """Return a mask of the elements that a call left unwritten.

    `marked` is its result when fresh memory held `MARKER` bytes, and `filled` when it held
    `FILLER`.
    """
    if marked.is_floating_point():
        return marked.double().isnan() & ~filled.double().isnan()
    is_marker = marked.view(torch.uint8).view(len(marked), -1).eq(MARKER).all(1)
    is_filler = filled.view(torch.uint8).view(len(filled), -1).eq(FILLER).all(1)
    return is_marker & is_filler


def _is_same(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return (one.double() == other.double()) | other.double().isnan()


def _has_nan(flat: torch.Tensor) -> bool:
    return any(bool(piece.double().isnan().any()) for [piece] in pieces_of(flat))
