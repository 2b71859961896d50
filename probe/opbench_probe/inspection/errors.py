"""Says how far a variant's outputs and gradients lie from the reference's."""

from __future__ import annotations

import sys
from typing import NamedTuple

import torch

from opbench_probe.inspection.outputs import flattened
from opbench_probe.tensors import describe_inputs
from opbench_probe.tolerances import tolerances

_SAMPLE = 1 << 14  # Values, from which their usual size is taken.


class Value(NamedTuple):
    form: str
    numbers: torch.Tensor

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Value:
        return cls(describe_inputs([tensor]), flattened(tensor, sys.maxsize).clone())


class Errors(NamedTuple):
    largest: float | None = None  # None if no number could be compared.
    fault: str | None = None

    def joined(self, other: Errors) -> Errors:
        sizes = [size for size in (self.largest, other.largest) if size is not None]
        return Errors(max(sizes, default=None), self.fault or other.fault)


def errors_of(name: str, own: Value, reference: Value, only_form: bool, tf32: bool) -> Errors:
    now, was = own.numbers, reference.numbers
    if own.form != reference.form:
        return Errors(None, f"{name} is {own.form} in place of {reference.form}")
    if len(now) != len(was):
        return Errors(None, f"{name} holds {len(now):,} values in place of {len(was):,}")
    if only_form or not len(was):
        return Errors()
    if torch.equal(now, was):
        return Errors(0.0)
    if not was.is_floating_point():
        now, was = now.double(), was.double()
    # As between two builds: a sum's error follows its terms, however near to zero they cancel.
    sizes = was[:: len(was) // _SAMPLE | 1].abs()
    sizes = sizes[sizes.isfinite() & (sizes != 0)]
    relative, absolute = tolerances(reference.form, float(sizes.max()) if len(sizes) else 0, tf32)
    room = absolute + relative * (float(sizes.median()) if len(sizes) else 0)
    errors = (now - was).abs_()
    if not float(errors.sum()) < float("inf"):  # Where the reference is NaN, anything will do.
        if bool((is_nan := was.isnan()).all()):
            return Errors()
        errors = errors.nan_to_num_(float("inf"), float("inf")).masked_fill_(
            is_nan | (now == was), 0
        )
        was = was.nan_to_num(0, 0, 0)
    largest = float(errors.max())
    if largest <= room or not (wrong := int((errors > was.abs().mul_(relative).add_(room)).sum())):
        return Errors(largest)
    worst = int(errors.argmax())
    example = f"{float(now[worst]):.7g} in place of {float(reference.numbers[worst]):.7g}"
    fault = f"{name} differs in {wrong:,} of {len(was):,} values, such as {example}"
    return Errors(min(largest, sys.float_info.max), fault)
