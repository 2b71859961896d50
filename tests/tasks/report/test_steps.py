import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from opbench_tasks.report.steps import find_steps, judge_series

LABELLED = Path(__file__).parents[4] / "shared/data/series/labelled.jsonl"


def verdicts(shape, control=None, count=200):
    draw, found = np.random.default_rng(0), Counter()
    for _ in range(count):
        logs = shape(draw) + draw.normal(0, 0.01, 100)
        controls = np.full(100, np.nan) if control is None else np.exp(control)
        found[judge_series(np.exp(logs), controls, 0.03).judgement.verdict] += 1
    return found


def step(size, nights_ago):
    return size * (np.arange(100) >= 100 - nights_ago)


@pytest.mark.parametrize(
    "shape",
    [
        lambda draw: 0,
        lambda draw: draw.normal(0, 0.2, 100),
        lambda draw: 0.6 * (draw.random(100) < 0.3),
        lambda draw: np.linspace(0, 0.02, 100),
        lambda draw: step(0.3, 50),
    ],
    ids=["quiet", "noisy", "two-humped", "drifting", "an old step"],
)
def test_a_series_own_noise_is_no_step(shape):
    found = verdicts(shape)
    assert found["slower"] + found["faster"] <= 1


@pytest.mark.parametrize("nights_ago", [1, 2, 4, 6, 9])
@pytest.mark.parametrize(("size", "verdict"), [(0.12, "slower"), (-0.12, "faster")])
def test_a_recent_step_is_found(size, verdict, nights_ago):
    assert verdicts(lambda draw: step(size, nights_ago), count=50)[verdict] >= 49


@pytest.mark.parametrize("nights_ago", [1, 8])
def test_a_slow_machine_is_no_slow_build(nights_ago):
    slow = step(0.5, nights_ago)
    assert verdicts(lambda draw: slow, control=slow, count=20) == {"inconclusive": 20}
    assert verdicts(lambda draw: 3 * slow, control=slow, count=20) == {"slower": 20}


def test_an_earlier_slow_night_of_the_machine_hides_no_step():
    slow = 0.5 * (np.arange(100) == 40)
    assert verdicts(lambda draw: slow + step(0.2, 1), control=slow, count=20) == {"slower": 20}


def test_a_step_names_the_last_result_before_it():
    found = judge_series(np.array([10.0] * 300 + [12.0] * 8), np.ones(308), 0.03)
    assert (found.last_before, found.before_us) == (299, pytest.approx(10))
    assert found.judgement.ratio == pytest.approx(1.2)


@pytest.mark.parametrize("size", range(8, 14))
def test_a_doubling_in_a_short_series_is_found_once_seven_results_lie_before_it(size):
    for at in range(1, size):
        found = judge_series(np.array([10.0] * at + [20.0] * (size - at)), np.ones(size), 0.03)
        assert found.judgement.verdict == ("slower" if at >= 7 else "inconclusive")
        if at >= 7:
            assert (found.judgement.ratio, found.last_before) == (pytest.approx(2), at - 1)


@pytest.mark.skipif(not LABELLED.exists(), reason="needs the labelled series")
def test_the_steps_of_real_series():
    for series in map(json.loads, LABELLED.read_text().splitlines()):
        logs = np.log(series["values"])
        found = find_steps(logs, 0.03)
        if series["id"] == "talos-a11y":  # Its two labelled steps are under 3%.
            assert found == []
        else:
            assert all(any(abs(at - n) <= 1 for n in found) for at in series["changes"])
            assert len(found) <= 2 * len(series["changes"])
