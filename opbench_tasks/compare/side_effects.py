"""Confirms, over several waves, a change in a case's output, peak memory or first-call time."""

import math
from collections.abc import Sequence
from typing import Any

from opbench_probe.base.protocol import CHECKSUM_TOLERANCE
from opbench_tasks.base.verdicts import OutputCheck, Reason, Verdict
from opbench_tasks.base.wording import percent, size
from opbench_tasks.compare.agreement import fault_in_words
from opbench_tasks.compare.metrics import Metric, MetricResult
from opbench_tasks.compare.rules import WAVES_TO_CONFIRM, Rules
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.spread import median_us

# Growth below this, such as a few more scalars, is ignored whatever its share.
_FEWEST_BYTES = 1 << 14
# The limits are wide because each probe has only one first call, whose time varies widely.
_FIRST_CALL_FACTOR, _FIRST_CALL_US = 2, 20_000


class SideEffects:
    """Tracks changes in one case's output, peak memory and first-call time across waves.

    Unlike a slowdown, such a change must appear in every wave; one wave without it dismisses it.
    """

    def __init__(self, rules: Rules) -> None:
        self._bound = 1 + rules.memory_threshold_percent / 100
        self._waves: list[tuple[Measurement, Measurement]] = []  # (candidate, baseline)

    def add(self, candidate: Measurement, baseline: Measurement) -> None:
        if self.open:
            self._waves.append((candidate, baseline))

    @property
    def open(self) -> bool:
        """Whether the next wave must inspect the case, to find a change or to confirm one."""
        is_seen = (
            self._differs() or self._loses_the_check() or self._grew() or self._starts_slowly()
        )
        return len(self._waves) < WAVES_TO_CONFIRM and is_seen

    @property
    def seen(self) -> bool:
        """Whether a change has appeared and is not yet confirmed."""
        return bool(self._waves) and self.open

    def first_call(self) -> MetricResult | None:
        """Compare the builds' fastest first calls, or return None if they were not measured.

        There are too few first calls for an interval, and the verdict is never `faster`.
        """
        now_us, was_us = (
            min(one.first_call_us or 0 for one in side) for side in zip(*self._waves, strict=True)
        )
        if not (now_us and was_us):
            return None
        shorter_us, longer_us = sorted([now_us, was_us])
        verdict, code = Verdict.INCONCLUSIVE, None
        if self._starts_slowly() and not self.open:
            verdict = Verdict.SLOWER
        elif _is_much_longer(longer_us, shorter_us):
            code = Reason.NOT_CONFIRMED
        else:
            verdict = Verdict.SAME
        return MetricResult(
            metric=Metric.FIRST_CALL,
            verdict=verdict,
            reason_code=code,
            ratio=now_us / was_us,
            threshold_percent=100 * (_FIRST_CALL_FACTOR - 1),
            baseline_us=was_us,
            candidate_us=now_us,
        )

    def columns(self) -> dict[str, Any]:
        own, other = self._waves[-1]
        checks = [one.against_baseline for one, _ in self._waves]
        if self._loses_the_check():
            checks = [one for one in checks if one and one.is_own_fault]
        found, change, growth = checks[-1], None, None
        check = OutputCheck(found.output_check) if found else None
        if found and self._differs() and not self.open:
            change = fault_in_words(found)
        elif check == OutputCheck.DIFFERS:
            check = None if self._differs() else OutputCheck.FORM_ONLY
        if self._grew() and not self.open:
            now, was = own.peak_bytes or 0, other.peak_bytes or 0
            growth = f"peak memory {size(was)} before, {size(now)} after"
            growth += f" ({percent(now / was)})" if was else ""
        return {
            "output_check": check,
            "output_change": change,
            "output_gap": found if found and found.cause else None,
            "memory_change": growth,
            "baseline_peak_bytes": other.peak_bytes,
            "candidate_peak_bytes": own.peak_bytes,
        }

    def _differs(self) -> bool:
        """Return whether the outputs have differed in every wave.

        This is False if the baseline's own output varies between waves, since a difference then
        proves nothing.
        """
        checks = (own.against_baseline for own, _ in self._waves)
        is_steady = not self._waves or _is_steady([other for _, other in self._waves])
        return is_steady and all(one and one.output_check == OutputCheck.DIFFERS for one in checks)

    def _loses_the_check(self) -> bool:
        """Return whether the candidate's outputs were uncheckable, through its own fault, in some
        wave, and were either uncheckable or different in every wave.
        """
        checks = [own.against_baseline for own, _ in self._waves]
        is_lost = any(one and one.is_own_fault for one in checks)
        return is_lost and all(
            one and (one.is_own_fault or one.output_check == OutputCheck.DIFFERS) for one in checks
        )

    def _starts_slowly(self) -> bool:
        return all(_starts_more_slowly(own, other) for own, other in self._waves)

    def _grew(self) -> bool:
        peaks = [(own.peak_bytes, other.peak_bytes) for own, other in self._waves]
        return all(
            now and was is not None and now > max(was * self._bound, was + _FEWEST_BYTES)
            for now, was in peaks
        )


def _starts_more_slowly(own: Measurement, other: Measurement) -> bool:
    if not (own.first_call_us and other.first_call_us and own.samples_us and other.samples_us):
        return False
    # Discount the slowdown that affects every call, since it affects the first call too.
    was_us = other.first_call_us * max(1, median_us(own.samples_us) / median_us(other.samples_us))
    return _is_much_longer(own.first_call_us, was_us)


def _is_much_longer(first_call_us: float, other_us: float) -> bool:
    return first_call_us > max(_FIRST_CALL_FACTOR * other_us, other_us + _FIRST_CALL_US)


def _is_steady(side: Sequence[Measurement]) -> bool:
    first = side[0].output_checksum or 0
    return all(
        math.isclose(m.output_checksum or 0, first, rel_tol=CHECKSUM_TOLERANCE)
        and m.outputs == side[0].outputs
        for m in side
    )
