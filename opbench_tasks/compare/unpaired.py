"""The rule that judges two times which were not measured side by side.

Anything may have changed between the two measurements, so these verdicts confirm nothing.
"""

from dataclasses import dataclass

from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.measure.stretches import MACHINE_EXPONENT


@dataclass(frozen=True)
class UnpairedVerdict:
    verdict: Verdict
    ratio: float
    ratio_low: float | None = None
    ratio_high: float | None = None


def judge_unpaired(
    ratio: float, margin: float | None, control_ratio: float, threshold: float
) -> UnpairedVerdict:
    """Call a time slower or faster if the whole interval of its ratio is past the threshold.

    `margin` is the factor by which noise may have moved the ratio, or None if that is unknown.
    `control_ratio` is the change in the control workload's time. It widens the interval, since a
    slower machine may or may not have slowed the case. `threshold` is a fraction, such as 0.1.
    """
    if margin is None:
        return UnpairedVerdict(Verdict.INCONCLUSIVE, ratio)
    machine = control_ratio**MACHINE_EXPONENT
    low, high = ratio / margin / max(1, machine), ratio * margin / min(1, machine)
    bound = 1 + threshold
    if low > bound:
        verdict = Verdict.SLOWER
    elif high < 1 / bound:
        verdict = Verdict.FASTER
    else:
        verdict = Verdict.SAME if 1 / bound <= low and high <= bound else Verdict.INCONCLUSIVE
    return UnpairedVerdict(verdict, ratio, low, high)
