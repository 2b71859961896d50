"""How far values lie from those that were expected, and how far they may."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from opbench_probe.checking.values import Values, pieces_of

_SAMPLE = 1 << 14  # Values, from which their usual size is taken.
_HUGE = 1e3  # Beyond this, and this many times the usual size, a value may be a mask or padding.
_STRAY = 32  # In norm bounds: how far one value may lie off, against its own and the usual size.


class Bounds(NamedTuple):
    norm: float  # Of the error, over the norm of the expected values.
    largest: float  # Of any error, over the largest expected value.
    stray: float  # Of any error, over its own value's size and the usual one.


@functools.cache
def bounds_for(precision: str) -> Bounds:
    """Narrow floats are summed in float32, and so gather fewer epsilons than float32 itself."""
    dtype = getattr(torch, precision)
    if not dtype.is_floating_point:
        return Bounds(0, 0, 0)
    info = torch.finfo(dtype)
    # Nothing wider can vouch for float64, so it need only be better than float32 can be.
    norm = 1e-8 if info.bits == 64 else info.eps * (200 if info.bits == 32 else 1.25)
    return Bounds(norm, 2 * norm, _STRAY * norm)


class Distance(NamedTuple):
    norm: float = 0
    largest: float = 0
    stray: float = 0
    expected_norm: float = 0
    expected_largest: float = 0
    compared: int = 0  # Values.

    @property
    def relative(self) -> float:
        return self.norm / self.expected_norm if self.expected_norm else self.norm and math.inf

    def is_within(self, bounds: Bounds, floor: Distance | None = None, times: float = 0) -> bool:
        """Each figure may also be so many `times` that of the `floor`."""
        floor = floor or Distance()
        allowed = [
            (self.norm, bounds.norm * self.expected_norm, floor.norm),
            (self.largest, bounds.largest * self.expected_largest, floor.largest),
            (self.stray, bounds.stray, floor.stray),
        ]
        return math.isfinite(self.norm) and not any(
            error > bound and error > times * least for error, bound, least in allowed
        )


class Piece(NamedTuple):
    """Some values in float64. Those that are not compared have an error and a size of 0."""

    errors: torch.Tensor
    sizes: torch.Tensor
    compared: int


def distance(own: Values, expected: Values, exact: torch.Tensor | None = None) -> Distance:
    """Return how far `own` lies from the expected values, or from the `exact` ones."""
    return distances(own, expected, exact)[0]


def distances(own: Values, expected: Values, exact: torch.Tensor | None) -> list[Distance]:
    """With `exact`, the second is how far the expected values themselves lie from it."""
    usual = usual_size(expected.flat)
    totals = [Distance()] * (1 if exact is None else 2)
    for pieces in errors_of(own, expected, exact, usual):
        for number, (errors, sizes, count) in enumerate(pieces):
            figures = [errors.norm(), errors.max(), (errors / (sizes + usual)).max()]
            norm, largest, stray, size, top = torch.stack(
                [*figures, sizes.norm(), sizes.max()]
            ).tolist()
            total = totals[number]
            totals[number] = Distance(
                math.hypot(total.norm, norm),
                max(total.largest, largest),
                max(total.stray, stray),
                math.hypot(total.expected_norm, size),
                max(total.expected_largest, top),
                total.compared + count,
            )
    return totals


def errors_of(
    own: Values, expected: Values, exact: torch.Tensor | None, usual: float
) -> Iterator[list[Piece]]:
    """A NaN in the expected values accepts anything."""
    flats = [own.flat, expected.flat, *([] if exact is None else [exact])]
    huge, floor = _HUGE * max(1, usual), expected.label.floor
    for found, wanted, *wide in pieces_of(*flats):
        wanted = wanted.to(found.device)
        now, was = found.double(), wanted.double()
        sizes = was.abs()
        is_plain = bool(sizes.max() <= min(huge, 2.0**52))  # Nothing below applies to it.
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
        if wanted.dtype == torch.int64:  # Float64 cannot tell all of them apart.
            is_equal = found == wanted
            errors[0] += (now == was) & ~is_equal
        # Huge values that are equal would only hide the errors of the others.
        is_left_out = was.isnan() | (is_equal & (was.abs() > huge))
        sizes.nan_to_num_(0, 0, 0).masked_fill_(is_left_out, 0)
        count = len(was) - int(was.isnan().sum())
        yield [Piece(one.masked_fill_(is_left_out, 0), sizes, count) for one in errors]


def usual_size(flat: torch.Tensor) -> float:
    """Return the median size of the values that are neither zero nor a mask's."""
    sizes = flat[:: len(flat) // _SAMPLE | 1].double().abs()
    sizes = sizes[sizes.isfinite() & (sizes != 0)]
    if len(sizes) and sizes.max() > _HUGE:
        sizes = sizes[sizes != sizes.max()]
    return float(sizes.median()) if len(sizes) else 1.0


def failure_in_words(own: Values, expected: Values, bound: float) -> str:
    """Count the values that are off by more than `bound`, and show the worst for its size."""
    usual, total = usual_size(expected.flat), len(own.flat)
    start, worst, counts, nans = 0, (0.0, 0), [0, 0, 0], 0
    for [(errors, sizes, _)] in errors_of(own, expected, None, usual):
        counts[0] += int((errors > bound * (sizes + usual)).sum())
        counts[1] += int((errors > bound * sizes).sum())
        counts[2] += int((errors > 0).sum())
        nans += int((own.flat[start : start + len(errors)].double().isnan() & (errors > 0)).sum())
        stray, place = (errors / (sizes + usual)).max(0)
        worst = max(worst, (float(stray), start + int(place)), key=lambda pair: pair[0])
        start += len(errors)
    now, was = (flat[worst[1]].item() for flat in (own.flat, expected.flat))
    where = f" at {_position(worst[1], own.label.shape)}" if own.label.shape else ""
    if nans:
        return f"turns NaN in {nans:,} of its values"
    example = (
        f"{now:.7g} in place of {was:.7g}" if type(now) is float else f"{now} in place of {was}"
    )
    count = next(filter(None, counts), 0)
    return f"differs in {count:,} of {total:,} values, such as {example}{where}"


def _position(place: int, shape: list[int]) -> list[int]:
    position = []
    for size in reversed(shape):
        place, index = divmod(place, size)
        position.append(index)
    return position[::-1]
