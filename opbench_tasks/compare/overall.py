"""Summarises many cases in one number: the geometric mean of their ratios."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple, Protocol

Z_95 = 1.96
_SHARED_ERROR = 0.005  # The error that an installation's bias may add to all cases equally.


class Ratio(Protocol):
    @property
    def ratio(self) -> float | None: ...
    @property
    def ratio_low(self) -> float | None: ...
    @property
    def ratio_high(self) -> float | None: ...


class Overall(NamedTuple):
    ratio: float
    ratio_low: float | None
    ratio_high: float | None
    cases: int


def error_of(row: Ratio) -> float | None:
    """Return the standard error of the row's log ratio, derived from its 95% interval."""
    low, high = row.ratio_low, row.ratio_high
    return error_between(low, high) if low and high else None


def error_between(low: float, high: float) -> float:
    return math.log(high / low) / 2 / Z_95


def with_interval(log_ratio: float, error: float) -> tuple[float, float, float]:
    """Convert a log ratio and its standard error to the ratio and its 95% interval."""
    ratio, low, high = (math.exp(log_ratio + n * Z_95 * error) for n in (0, -1, 1))
    return ratio, low, high


def geometric_mean(rows: Iterable[Ratio], share_errors: bool = False) -> Overall | None:
    """Return the geometric mean of the rows' ratios with a 95% interval, or None if none has one.

    Each case's independent error averages out, but an installation's bias does not. Set
    `share_errors` for times that were taken at different moments, where the machine's drift affects
    all cases together and no error averages out.
    """
    if not (timed := [row for row in rows if row.ratio]):
        return None
    mean = statistics.fmean(math.log(row.ratio or 1) for row in timed)
    errors = [error for error in map(error_of, timed) if error is not None]
    if len(errors) < len(timed):
        return Overall(math.exp(mean), None, None, len(timed))
    shared = errors if share_errors else [min(error, _SHARED_ERROR) for error in errors]
    own = sum(error**2 - part**2 for error, part in zip(errors, shared, strict=True))
    margin = Z_95 * math.sqrt(statistics.fmean(shared) ** 2 + own / len(timed) ** 2)
    low, high = (math.exp(mean + sign * min(margin, 50)) for sign in (-1, 1))
    return Overall(math.exp(mean), low, high, len(timed))
