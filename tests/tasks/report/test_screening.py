import math
import random
import statistics
from types import SimpleNamespace

import pytest

from opbench_tasks.report.screening import screen


def result(processes, control_us=30):
    middle = statistics.median(processes)
    return SimpleNamespace(
        status="ok", median_us=middle, control_us=control_us, processes_us=processes
    )


def judge(now, before, threshold):
    return screen([(now, before)], threshold)[0]


def test_the_interval_is_welchs_whatever_the_numbers_of_processes():
    """The ends were worked out from Welch's formula, and a table of Student's t at 99.5%."""
    wide, narrow = result([1.0, math.e**0.2]), result([1.0] * 3)  # One degree of freedom: 63.657.
    even = result([1.0, math.e**0.02])  # Against itself, two: 9.925.
    found = screen([(even, even), (narrow, None), (wide, narrow), (narrow, narrow)], 0.2)
    assert found.pop(1).verdict == "new"
    widths = [math.log(one.ratio_high / one.ratio) for one in found]
    assert widths == pytest.approx([9.925 * 0.02 / math.sqrt(2), 63.657 * 0.1, 0], rel=1e-4)


def test_noise_between_processes_makes_no_suspects_and_a_step_does():
    draw = random.Random(0)

    def noisy(level, sigma):
        return result([level * draw.lognormvariate(0, sigma) for _ in range(4)])

    unchanged = [judge(noisy(1, 0.2), noisy(1, 0.2), 0.2).verdict for _ in range(300)]
    assert set(unchanged) <= {"same", "inconclusive"}
    assert {judge(noisy(1.5, 0.02), noisy(1, 0.02), 0.2).verdict for _ in range(300)} == {"slower"}


def test_a_slow_machine_is_no_slow_build():
    before = result([10, 10.1, 9.9])
    assert judge(result([20, 20.2, 19.8], 55), before, 0.2).verdict == "inconclusive"
    assert judge(result([50, 50.2, 49.8], 55), before, 0.2).verdict == "slower"
    assert judge(result([6, 6.1, 5.9], 17), before, 0.2).verdict == "inconclusive"


def test_one_process_is_no_evidence():
    assert judge(result([100]), result([10]), 0.2).verdict == "inconclusive"
