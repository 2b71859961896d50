"""Holds a random result to the reference's, by statistics of many calls of each."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import torch

from opbench_probe.checking.values import pieces_of

CALLS = 16  # Of each side. The values of one call may depend on each other, so calls are counted.
_STANDARD_ERRORS = 7  # With so many calls, chance goes further less than once in 100,000.


class Moments(NamedTuple):
    mean: float
    spread: float
    likeness: float  # The covariance with one result of the reference. A shuffled one has none.
    is_finite: bool


def moments_of(flat: torch.Tensor, pattern: torch.Tensor) -> Moments:
    sums, count = torch.zeros(4, dtype=torch.float64, device="cpu"), 0
    pattern = pattern if len(pattern) == len(flat) else flat
    for own, other in pieces_of(flat, pattern):
        now, was = own.double(), other.to(own.device).double().nan_to_num(0, 0, 0)
        count += int((is_finite := now.isfinite()).sum())
        now, was = now[is_finite], was[is_finite]
        sums += torch.stack([now.sum(), now.dot(now), now.dot(was), was.sum()]).cpu()
    mean, square, product, other_mean = (sums / max(1, count)).tolist()
    spread = math.sqrt(max(0.0, square - mean * mean)) if math.isfinite(square) else math.inf
    likeness = 0.0 if pattern is flat else product - mean * other_mean
    return Moments(mean, spread, likeness, count == len(flat))


def fault_in(own: Sequence[Moments], theirs: Sequence[Moments], rounding: float) -> str | None:
    """`rounding` is the share of the values' size by which they may differ in any case."""
    if all(one.is_finite for one in theirs) and not all(one.is_finite for one in own):
        return "turns NaN or infinite"
    size = statistics.fmean(math.hypot(one.mean, one.spread) for one in theirs)
    names = {"mean": size, "spread": size, "likeness": size * size}
    for name, unit in names.items():
        now, was = ([getattr(one, name) for one in side] for side in (own, theirs))
        if not all(map(math.isfinite, was)):
            continue
        mean, expected = sum(now) / len(now), statistics.fmean(was)
        allowed = rounding * unit
        if math.isfinite(mean):
            # With a fixed seed of its own, a variant gives one draw many times.
            of_own = statistics.stdev(now) / len(now) ** 0.5 or statistics.stdev(was)
            allowed += _STANDARD_ERRORS * math.hypot(
                of_own, statistics.stdev(was) / len(was) ** 0.5
            )
        if not abs(mean - expected) <= allowed:
            what = "covariance with the reference" if name == "likeness" else name
            return f"is random, with a {what} of {mean:.4g} in place of {expected:.4g}"
    return None
