"""Compares a random result with the reference's, using statistics over many calls of each side."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import torch

from opbench_probe.checking.values import pieces_of

# Calls per side. Each call is one sample, since the values within a call may be correlated.
CALLS = 16
_STANDARD_ERRORS = 7  # Chance alone exceeds this less than once in 100,000 checks.


class Moments(NamedTuple):
    mean: float
    spread: float
    # Taken with one fixed result of the reference. It is near 0 for a shuffled result.
    covariance: float
    is_finite: bool


def moments_of(flat: torch.Tensor, pattern: torch.Tensor) -> Moments:
    """Return the mean and standard deviation of `flat`, and its covariance with `pattern`.

    Values that are not finite are left out.
    """
    sums, count = torch.zeros(4, dtype=torch.float64, device="cpu"), 0
    pattern = pattern if len(pattern) == len(flat) else flat
    for own, other in pieces_of(flat, pattern):
        now, was = own.double(), other.to(own.device).double().nan_to_num(0, 0, 0)
        count += int((is_finite := now.isfinite()).sum())
        now, was = now[is_finite], was[is_finite]
        sums += torch.stack([now.sum(), now.dot(now), now.dot(was), was.sum()]).cpu()
    mean, square, product, other_mean = (sums / max(1, count)).tolist()
    spread = math.sqrt(max(0.0, square - mean * mean)) if math.isfinite(square) else math.inf
    covariance = 0.0 if pattern is flat else product - mean * other_mean
    return Moments(mean, spread, covariance, count == len(flat))


def fault_in(own: Sequence[Moments], theirs: Sequence[Moments], rounding: float) -> str | None:
    """Describe how the checked side's moments differ from the reference's, or return None.

    `rounding` is the difference that is always allowed, as a fraction of the values' magnitude.
    """
    if all(one.is_finite for one in theirs) and not all(one.is_finite for one in own):
        return "turns NaN or infinite"
    size = statistics.fmean(math.hypot(one.mean, one.spread) for one in theirs)
    names = {"mean": size, "spread": size, "covariance": size * size}
    for name, unit in names.items():
        now, was = ([getattr(one, name) for one in side] for side in (own, theirs))
        if not all(map(math.isfinite, was)):
            continue
        mean, expected = sum(now) / len(now), statistics.fmean(was)
        allowed = rounding * unit
        if math.isfinite(mean):
            # A variant that sets its own fixed seed returns the same values each time. Its standard
            # error is then 0, so the reference's standard deviation is used.
            of_own = statistics.stdev(now) / len(now) ** 0.5 or statistics.stdev(was)
            allowed += _STANDARD_ERRORS * math.hypot(
                of_own, statistics.stdev(was) / len(was) ** 0.5
            )
        if not abs(mean - expected) <= allowed:
            what = "covariance with the reference" if name == "covariance" else name
            return f"is random, with a {what} of {mean:.4g} instead of {expected:.4g}"
    return None
