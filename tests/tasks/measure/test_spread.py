import pytest

from opbench_tasks.measure.spread import median_and_spread


def test_each_process_counts_once_towards_the_median():
    assert median_and_spread([[1, 1, 1], [2, 2, 90], [3, 80, 70]]) == {
        "median_us": 2,
        "iqr_us": 69,
        "process_sd_us": pytest.approx(39.55, abs=0.01),
    }
    assert median_and_spread([[5]]) == {"median_us": 5, "iqr_us": None, "process_sd_us": None}
