"""The verdict on two times that were not taken side by side. Pure."""

from dataclasses import dataclass

from opbench_tasks.base.verdicts import Verdict

# A case may feel none of a change in the machine's speed, or more of it than the control does:
# where a shared machine slowed the control 1.8 times, it slowed small operators up to 2.4 times.
_MACHINE_EXPONENT = 1.5


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None


def unconfirmed(ratio: float, margin: float, control_ratio: float, threshold: float) -> Judgement:
    """The verdict on a ratio across time, once the machine has had all the blame it may deserve."""
    machine = control_ratio**_MACHINE_EXPONENT
    low, high = ratio / margin / max(1, machine), ratio * margin / min(1, machine)
    bound = 1 + threshold
    if low > bound:
        verdict = Verdict.SLOWER
    elif high < 1 / bound:
        verdict = Verdict.FASTER
    else:
        verdict = Verdict.SAME if 1 / bound <= low and high <= bound else Verdict.INCONCLUSIVE
    return Judgement(verdict, ratio, low, high)
