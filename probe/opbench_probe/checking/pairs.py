"""One output, gradient or update beside the reference's, and whether they are near enough."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from opbench_probe.checking.precision import Bounds, Distance, distance, distances
from opbench_probe.checking.values import Values, pieces_of

UNRELATED = 0.5  # A relative error beyond which two results are not roundings of one.
_ONLY_NOISE, _NOISE_TIMES = 1e-3, 8
_OF_AN_UPDATE = 0.25  # The share of a small update that may be wrong, whatever it is added to.


@dataclass
class Pair:
    name: str
    own: Values
    expected: Values  # What is not to be compared is NaN here, or for integers the same as `own`.
    bounds: Bounds
    before: Callable[[], Values] | None = None  # Gives what an update has replaced.
    exact: torch.Tensor | None = None
    distance: Distance = field(default_factory=Distance)
    is_excused: bool = False  # It agrees, though it lies beyond its bounds.

    @property
    def has_its_form(self) -> bool:
        own, expected = self.own.label, self.expected.label
        return (own.form, own.shape) == (expected.form, expected.shape)

    def measure(self) -> bool:
        """Say whether it lies within its bounds."""
        own, expected = self.own.flat, self.expected.flat
        if not self.has_its_form:
            return False
        if own is expected or _are_equal(own, expected):
            has_numbers = any(not piece.double().isnan().all() for [piece] in pieces_of(own))
            self.distance = Distance(compared=len(own) * has_numbers)
        else:
            self.distance = distance(self.own, self.expected)
        return self.distance.is_within(self.bounds) and self._keeps_the_update(self.distance.norm)

    def is_near_the_exact(self) -> bool:
        if self.exact is None:
            return False
        own, theirs = distances(self.own, self.expected, self.exact)
        # Twice as many integers may be off; and where all cancels, each result is only noise.
        times = 2 if self.own.flat.is_floating_point() else math.sqrt(2)
        if theirs.expected_norm < _ONLY_NOISE * theirs.norm:
            times = _NOISE_TIMES
        elif own.relative > UNRELATED or not (
            theirs.norm or self.own.flat.is_floating_point()
        ):  # Widening may have made it another function.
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
        """Take a piece of each side, and some places in it."""
        other = found.to(wanted.device)
        if wanted.is_floating_point():
            other = torch.full([], math.nan, device=wanted.device).to(wanted.dtype)
        wanted.copy_(torch.where(places.to(wanted.device), other, wanted))


def _are_equal(one: torch.Tensor, other: torch.Tensor) -> bool:
    is_plain = one.device == other.device and (
        one.element_size() > 1 or not one.is_floating_point()
    )
    return is_plain and torch.equal(one, other)
