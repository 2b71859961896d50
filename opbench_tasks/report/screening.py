"""Screens a result against the one before it in its series. Pure: no store, no clock."""

import math
import statistics
from dataclasses import dataclass
from typing import Protocol

from scipy.special import stdtrit

_CONFIDENCE = 0.99
# A case may feel none of a change in the machine's speed, or more of it than the control does:
# where a shared machine slowed the control 1.8 times, it slowed small operators up to 2.4 times.
_MACHINE_EXPONENT = 1.5


class Point(Protocol):
    """A result, as far as screening needs it."""

    @property
    def status(self) -> str: ...
    @property
    def median_us(self) -> float | None: ...
    @property
    def control_us(self) -> float | None: ...
    @property
    def processes_us(self) -> list[float]: ...


@dataclass(frozen=True)
class Judgement:
    verdict: str
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None


def judge(now: Point, before: Point | None, threshold: float) -> Judgement:
    """`slower` and `faster` are suspects only: the two were not timed side by side.

    Either needs the whole interval past the threshold, a fraction such as 0.1. The interval
    covers the spread between processes and the change in the machine's own speed.
    """
    if now.status == "skipped":
        return Judgement("skipped")
    if now.status != "ok":
        return Judgement("still failing" if before and before.status != "ok" else "newly failing")
    if before is None:
        return Judgement("new")
    if before.status != "ok":
        return Judgement("fixed")

    assert now.median_us and before.median_us
    ratio = now.median_us / before.median_us
    margin = _margin(now.processes_us, before.processes_us)
    if margin is None:
        return Judgement("inconclusive", ratio)
    return unconfirmed(ratio, margin, (now.control_us or 1) / (before.control_us or 1), threshold)


def unconfirmed(ratio: float, margin: float, control_ratio: float, threshold: float) -> Judgement:
    """The verdict on a ratio across time, once the machine has had all the blame it may deserve."""
    machine = control_ratio**_MACHINE_EXPONENT
    low, high = ratio / margin / max(1, machine), ratio * margin / min(1, machine)
    bound = 1 + threshold
    if low > bound:
        verdict = "slower"
    elif high < 1 / bound:
        verdict = "faster"
    else:
        verdict = "same" if 1 / bound <= low and high <= bound else "inconclusive"
    return Judgement(verdict, ratio, low, high)


def _margin(one: list[float], two: list[float]) -> float | None:
    """Welch's interval as a factor, over one value per process: the log of its median."""
    if min(len(one), len(two)) < 2:
        return None
    logs = [[math.log(process) for process in side] for side in (one, two)]
    shares = [statistics.variance(side) / len(side) for side in logs]
    if not any(shares):
        return 1.0
    freedom = sum(shares) ** 2 / sum(
        share**2 / (len(side) - 1) for share, side in zip(shares, logs, strict=True)
    )
    return math.exp(stdtrit(freedom, (1 + _CONFIDENCE) / 2) * math.sqrt(sum(shares)))
