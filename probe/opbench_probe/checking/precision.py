"""Measures how far values are from the expected ones, and defines how far they may be."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from opbench_probe.checking.values import Values, pieces_of

_SAMPLE = 1 << 14  # This many values are sampled to find their usual size.
_HUGE = 1e3  # A value above both this and this many times the usual size may be a mask or padding.
_ELEMENTWISE = 32  # The bound on the error of a single element, as a multiple of the norm's bound.


class Bounds(NamedTuple):
    norm: float  # The error's norm, divided by the norm of the expected values.
    largest: float  # The largest error, divided by the largest expected value.
    elementwise: float  # Any element's error, divided by its magnitude plus the usual size.


@functools.cache
def bounds_for(precision: str) -> Bounds:
    """Return the errors that are allowed in the dtype named `precision`.

    Narrow floats get fewer epsilons than float32 does, because kernels accumulate them in float32.
    """
    dtype = getattr(torch, precision)
    if not dtype.is_floating_point:
        return Bounds(0, 0, 0)
    info = torch.finfo(dtype)
    # There is no wider dtype to check float64 against, so it need only beat float32's precision.
    norm = 1e-8 if info.bits == 64 else info.eps * (200 if info.bits == 32 else 1.25)
    return Bounds(norm, 2 * norm, _ELEMENTWISE * norm)


class Distance(NamedTuple):
    norm: float = 0
    largest: float = 0
    elementwise: float = 0
    expected_norm: float = 0
    expected_largest: float = 0
    compared: int = 0  # How many values were compared.

    @property
    def relative(self) -> float:
        if self.expected_norm:
            return self.norm / self.expected_norm
        return math.inf if self.norm else 0.0

    def is_within(self, bounds: Bounds, floor: Distance | None = None, times: float = 0) -> bool:
        """Say whether each error is within its bound, or at most `times` that error of `floor`."""
        floor = floor or Distance()
        allowed = [
            (self.norm, bounds.norm * self.expected_norm, floor.norm),
            (self.largest, bounds.largest * self.expected_largest, floor.largest),
            (self.elementwise, bounds.elementwise, floor.elementwise),
        ]
        return math.isfinite(self.norm) and not any(
            error > bound and error > times * least for error, bound, least in allowed
        )


class Piece(NamedTuple):
    """The errors and expected magnitudes of some elements, in float64.

    Both are 0 for an element that is not compared.
    """

    errors: torch.Tensor
    sizes: torch.Tensor
    compared: int


def distance(own: Values, expected: Values, exact: torch.Tensor | None = None) -> Distance:
    """Return how far `own` is from `expected`, or from `exact` if that is given."""
    return distances(own, expected, exact)[0]


def distances(own: Values, expected: Values, exact: torch.Tensor | None) -> list[Distance]:
    """Return how far `own` is from `expected`, as a list of one.

    If the float64 result `exact` is given, return instead how far `own` and `expected` each are
    from `exact`.
    """
    usual = usual_size(expected.flat)
    totals = [Distance()] * (1 if exact is None else 2)
    for pieces in errors_of(own, expected, exact, usual):
        for number, (errors, sizes, count) in enumerate(pieces):
            figures = [errors.norm(), errors.max(), (errors / (sizes + usual)).max()]
            norm, largest, elementwise, size, top = torch.stack(
                [*figures, sizes.norm(), sizes.max()]
            ).tolist()
            total = totals[number]
            totals[number] = Distance(
                math.hypot(total.norm, norm),
                max(total.largest, largest),
                max(total.elementwise, elementwise),
                math.hypot(total.expected_norm, size),
                max(total.expected_largest, top),
                total.compared + count,
            )
    return totals


def errors_of(
    own: Values, expected: Values, exact: torch.Tensor | None, usual: float
) -> Iterator[list[Piece]]:
    """Yield the elementwise errors of `own` against `expected`, one piece at a time.

    If the float64 result `exact` is given, each list holds the errors of both against `exact`. An
    element whose expected value is NaN is not compared. `usual` is the `usual_size` of `expected`.
    """
    flats = [own.flat, expected.flat, *([] if exact is None else [exact])]
    huge, floor = _HUGE * max(1, usual), expected.label.floor
    for found, wanted, *wide in pieces_of(*flats):
        wanted = wanted.to(found.device)
        now, was = found.double(), wanted.double()
        sizes = was.abs()
        # The piece has no NaN, infinite or huge value, so it needs no special treatment.
        is_plain = bool(sizes.max() <= min(huge, 2.0**52))
        errors = [(now - was).abs_()]
        if wide:
            target = wide[0].to(found.device).double()
            target = target.where(target.isfinite(), was)
            errors, sizes = [(now - target).abs_(), (was - target).abs_()], target.abs()
        for one, if_not_finite in zip(errors, (math.inf, 0.0)):
            one.sub_(floor).clamp_(min=0).nan_to_num_(if_not_finite, if_not_finite)
        if is_plain:
            yield [Piece(one, sizes, len(was)) for one in errors]
            continue
        is_equal = now == was
        if wanted.dtype == torch.int64:  # Float64 cannot distinguish large 64-bit integers.
            is_equal = found == wanted
            errors[0] += (now == was) & ~is_equal
        # Leave out huge values that match, or they would hide the errors of the other values.
        is_left_out = was.isnan() | (is_equal & (was.abs() > huge))
        sizes.nan_to_num_(0, 0, 0).masked_fill_(is_left_out, 0)
        count = len(was) - int(was.isnan().sum())
        yield [Piece(one.masked_fill_(is_left_out, 0), sizes, count) for one in errors]


def usual_size(flat: torch.Tensor) -> float:
    """Return the median magnitude of the values, ignoring zeros, infinities and a mask's value."""
    sizes = flat[:: len(flat) // _SAMPLE | 1].double().abs()
    sizes = sizes[sizes.isfinite() & (sizes != 0)]
    if len(sizes) and sizes.max() > _HUGE:
        sizes = sizes[sizes != sizes.max()]
    return float(sizes.median()) if len(sizes) else 1.0


def failure_in_words(own: Values, expected: Values, bound: float) -> str:
    """Describe a mismatch: how many values are off by more than `bound`, and the worst of them.

    `bound` is a relative error.
    """
    usual, total = usual_size(expected.flat), len(own.flat)
    start, worst, counts, nans = 0, (0.0, 0), [0, 0, 0], 0
    for [(errors, sizes, _)] in errors_of(own, expected, None, usual):
        counts[0] += int((errors > bound * (sizes + usual)).sum())
        counts[1] += int((errors > bound * sizes).sum())
        counts[2] += int((errors > 0).sum())
        nans += int((own.flat[start : start + len(errors)].double().isnan() & (errors > 0)).sum())
        elementwise, place = (errors / (sizes + usual)).max(0)
        worst = max(worst, (float(elementwise), start + int(place)), key=lambda pair: pair[0])
        start += len(errors)
    now, was = (flat[worst[1]].item() for flat in (own.flat, expected.flat))
    where = f" at {_position(worst[1], own.label.shape)}" if own.label.shape else ""
    if nans:
        return f"turns NaN in {nans:,} of its values"
    example = f"{now:.7g} instead of {was:.7g}" if type(now) is float else f"{now} instead of {was}"
    count = next(filter(None, counts), 0)
    return f"differs in {count:,} of {total:,} values, such as {example}{where}"


def _position(place: int, shape: list[int]) -> list[int]:
    position = []
    for size in reversed(shape):
        place, index = divmod(place, size)
        position.append(index)
    return position[::-1]
