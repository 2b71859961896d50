"""Compares one output, gradient or in-place write with the reference's."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from opbench_probe.checking.precision import Bounds, Distance, distance, distances
from opbench_probe.checking.values import Values, pieces_of

UNRELATED = 0.5  # Above this relative error, rounding cannot explain a difference.
_ONLY_NOISE, _NOISE_TIMES = 1e-3, 8
# The error allowed in an in-place update, as a fraction of the change that it makes.
_OF_AN_UPDATE = 0.25


@dataclass
class Pair:
    name: str
    own: Values
    # To skip an element, it is set to NaN here, or for integers to its value in `own`.
    expected: Values
    bounds: Bounds
    before: Callable[[], Values] | None = None  # For an in-place write: returns the old values.
    exact: torch.Tensor | None = None  # The reference's result when it is run in float64.
    distance: Distance = field(default_factory=Distance)
    is_excused: bool = False  # The values are accepted although they are outside `bounds`.

    @property
    def has_same_form(self) -> bool:
        own, expected = self.own.label, self.expected.label
        return (own.form, own.shape) == (expected.form, expected.shape)

    def measure(self) -> bool:
        """Compute `distance`, and say whether the values agree with the expected ones."""
        own, expected = self.own.flat, self.expected.flat
        if not self.has_same_form:
            return False
        if own is expected or _are_equal(own, expected):
            has_numbers = any(not piece.double().isnan().all() for [piece] in pieces_of(own))
            self.distance = Distance(compared=len(own) if has_numbers else 0)
        else:
            self.distance = distance(self.own, self.expected)
        return self.distance.is_within(self.bounds) and self._keeps_the_update(self.distance.norm)

    def is_near_the_exact(self) -> bool:
        """Say whether `own` is about as close to the float64 result as the reference is."""
        if self.exact is None:
            return False
        own, theirs = distances(self.own, self.expected, self.exact)
        # For integers, a factor of sqrt(2) in the norm lets twice as many be off by one. If the
        # exact result cancels to almost zero, both results are only noise, and get more room.
        times = 2 if self.own.flat.is_floating_point() else math.sqrt(2)
        if theirs.expected_norm < _ONLY_NOISE * theirs.norm:
            times = _NOISE_TIMES
        elif own.relative > UNRELATED or not (theirs.norm or self.own.flat.is_floating_point()):
            # In float64 the reference may compute something else, which proves nothing.
            return False
        is_as_exact = own.norm <= times * theirs.norm or self._keeps_the_update(own.norm)
        return is_as_exact and own.is_within(self.bounds, theirs, times)

    def _keeps_the_update(self, error_norm: float) -> bool:
        if not (error_norm and self.before):
            return True
        before = self.before()
        is_alike = len(before.flat) == len(self.expected.flat)
        change = distance(before, self.expected).norm if is_alike else math.inf
        return not change or error_norm <= _OF_AN_UPDATE * change

    def leave_out(self, found: torch.Tensor, wanted: torch.Tensor, places: torch.Tensor) -> None:
        """Exclude the elements in the mask `places` from the comparison, by overwriting `wanted`.

        `found` and `wanted` are corresponding pieces of the checked and the expected values.
        """
        other = found.to(wanted.device)
        if wanted.is_floating_point():
            other = torch.full([], math.nan, device=wanted.device).to(wanted.dtype)
        wanted.copy_(torch.where(places.to(wanted.device), other, wanted))


def _are_equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    is_plain = one.device == other.device and (
        one.element_size() > 1 or not one.is_floating_point()
    )
    return is_plain and torch.equal(one, other)
