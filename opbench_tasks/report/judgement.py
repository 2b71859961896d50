"""The verdict on two times that were not taken side by side. Pure."""

from dataclasses import dataclass

from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.measure.stretches import MACHINE_EXPONENT


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None


def unconfirmed(ratio: float, margin: float, control_ratio: float, threshold: float) -> Judgement:
    """The verdict on a ratio across time, once the machine has had all the blame it may deserve."""
    machine = control_ratio**MACHINE_EXPONENT
    low, high = ratio / margin / max(1, machine), ratio * margin / min(1, machine)
    bound = 1 + threshold
    if low > bound:
        verdict = Verdict.SLOWER
    elif high < 1 / bound:
        verdict = Verdict.FASTER
    else:
        verdict = Verdict.SAME if 1 / bound <= low and high <= bound else Verdict.INCONCLUSIVE
    return Judgement(verdict, ratio, low, high)
