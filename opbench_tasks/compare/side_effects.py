"""Confirms, wave by wave, that a case gives another output or needs more memory. Pure."""

import math
from collections.abc import Sequence
from typing import Any

from opbench_probe.protocol import CHECKSUM_TOLERANCE
from opbench_tasks.base.wording import percent, size
from opbench_tasks.compare.rules import WAVES_TO_CONFIRM, Rules
from opbench_tasks.measure.outputs import OutputCheck
from opbench_tasks.measure.rounds import Measurement

_FEWEST_BYTES = 1 << 14  # A few more scalars or indices are no growth, whatever their share.


class SideEffects:
    """Unlike a time, each must show in every wave. One wave without it settles the matter."""

    def __init__(self, rules: Rules) -> None:
        self._bound = 1 + rules.memory_threshold_percent / 100
        self._waves: list[tuple[Measurement, Measurement]] = []  # The candidate's, the baseline's.

    def add(self, candidate: Measurement, baseline: Measurement) -> None:
        if self.open:
            self._waves.append((candidate, baseline))

    @property
    def open(self) -> bool:
        """Whether the next wave must look too."""
        return len(self._waves) < WAVES_TO_CONFIRM and (self._differs() or self._grew())

    def columns(self) -> dict[str, Any]:
        own, other = self._waves[-1]
        check, change, growth = own.output_check, None, None
        if self._differs() and not self.open:
            change = own.output_change
        elif check == OutputCheck.DIFFERS:
            check = None if self._differs() else OutputCheck.FORM_ONLY
        if self._grew() and not self.open:
            now, was = own.peak_bytes or 0, other.peak_bytes or 0
            growth = f"peak memory {size(was)} before, {size(now)} after"
            growth += f" ({percent(now / was)})" if was else ""
        return {
            "output_check": check,
            "output_change": change,
            "memory_change": growth,
            "baseline_peak_bytes": other.peak_bytes,
            "candidate_peak_bytes": own.peak_bytes,
        }

    def _differs(self) -> bool:
        """A side whose output changes from process to process proves nothing."""
        steady = all(map(_is_steady, zip(*self._waves, strict=True)))
        return steady and all(own.output_check == OutputCheck.DIFFERS for own, _ in self._waves)

    def _grew(self) -> bool:
        peaks = [(own.peak_bytes, other.peak_bytes) for own, other in self._waves]
        return all(
            now and was is not None and now > max(was * self._bound, was + _FEWEST_BYTES)
            for now, was in peaks
        )


def _is_steady(side: Sequence[Measurement]) -> bool:
    first = side[0].output_checksum or 0
    return all(
        math.isclose(m.output_checksum or 0, first, rel_tol=CHECKSUM_TOLERANCE)
        and m.outputs == side[0].outputs
        for m in side
    )
