"""What a comparison allows for beyond the scatter that it sees. docs/verdicts.md says why."""

from opbench_tasks.compare.estimate import Errors

SMALL_CALL_US = 200
# Installations on two file systems were measured to differ by about 1%, and on one by next to none.
_BIAS_ACROSS_VOLUMES = 2.5
_PAGE_CACHE = 0.004


def errors_for(
    call_us: float, bias_percent: float, two_torches: bool = False, two_volumes: bool = False
) -> Errors:
    """All of these come from where code lies in memory, which matters most to small calls."""
    bias = bias_percent / 100 * (_BIAS_ACROSS_VOLUMES if two_volumes else 1)
    if call_us > SMALL_CALL_US:
        return Errors(bias / 2, interpreter=0.004)
    return Errors(bias, 0.011 if call_us < 20 else 0.008, _PAGE_CACHE if two_torches else 0)
