"""Verdicts from history: a result against its series' usual time, with a margin for noise."""

import json
import math
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from opbench_tasks.report.history import (
    EarlierResults,
    judge_from_history,
    margins_between_processes,
)
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.track.series import Series
from opbench_tasks.track.usual import with_usual_times_updated
from tests.tasks.track.world import CASES

LABELLED = Path(__file__).parents[4] / "shared/data/series/labelled.jsonl"
SETTINGS, CASE = load_settings(), CASES["a1"]
WARM_UP_NIGHTS = 15  # The usual time has forgotten any earlier ones.
SUSPECT = SimpleNamespace(is_displaced=False)


def judge_nights(processes_us, controls_us=None, last=1, is_one_build=False):
    """Return the verdicts on the last nights of a series that is never timed beside a baseline."""
    times_us = np.median(processes_us, axis=1)
    controls_us = np.ones(len(times_us)) if controls_us is None else np.array(controls_us, float)
    series, verdicts = Series(**dict.fromkeys(Series.__dataclass_fields__)), []
    for night, time_us in [*enumerate(times_us)][-last - WARM_UP_NIGHTS :]:
        tonight = {"median_us": time_us, "control_us": controls_us[night]}
        tonight["processes_us"], is_slower = [*processes_us[night]], False
        if night >= len(times_us) - last:
            values = np.full(night, "run"), times_us[:night], controls_us[:night]
            earlier = {None: EarlierResults(*(own[-120:] for own in values))}
            result = SimpleNamespace(case=CASE, **tonight)
            verdicts += judge_from_history(SETTINGS, [(result, series)], earlier, "").values()
            is_slower = verdicts[-1].verdict == "slower"
        build, series = "build" if is_one_build else str(night), replace(series, **tonight)
        series = with_usual_times_updated(series, build, {}, SUSPECT if is_slower else None)
    return verdicts


def last_verdicts(shape, control=0, count=200, last=1, is_one_build=False):
    """Count the last night's verdicts in series of 100 nights with 1% of noise."""
    draw, found = np.random.default_rng(0), Counter()
    for _ in range(count):
        logs = shape(draw) + draw.normal(0, 0.01, 100)
        controls_us = np.exp(control + np.zeros(100))
        found[judge_nights(np.exp(logs)[:, None], controls_us, last, is_one_build)[-1].verdict] += 1
    return found


def step(size, nights_ago):
    return size * (np.arange(100) >= 100 - nights_ago)


@pytest.mark.parametrize("is_one_build", [False, True])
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
def test_a_series_own_noise_is_no_change(shape, is_one_build):
    found = last_verdicts(shape, is_one_build=is_one_build)
    assert found["slower"] + found["faster"] <= 1


@pytest.mark.parametrize("is_one_build", [False, True])
@pytest.mark.parametrize("nights_ago", [1, 2, 4, 6, 9])
def test_a_slowdown_is_found_on_its_first_night_and_on_each_one_after(nights_ago, is_one_build):
    found = last_verdicts(lambda draw: step(0.12, nights_ago), 0, 50, nights_ago, is_one_build)
    assert found["slower"] >= 49


def test_a_speed_up_is_found_and_then_becomes_the_usual_time():
    assert last_verdicts(lambda draw: step(-0.12, 1), count=50)["faster"] >= 49
    assert last_verdicts(lambda draw: step(-0.12, 9) + step(0.12, 1), count=50)["slower"] >= 49


def test_one_very_fast_result_makes_no_suspect_of_the_next_ones():
    times_us = [[10]] * 20 + [[6]] + [[10]] * 8
    assert "slower" not in {found.verdict for found in judge_nights(times_us, last=8)}


@pytest.mark.parametrize(("time_us", "verdict"), [(11, "slower"), (9, "faster")])
def test_a_step_that_is_smaller_than_the_outliers_is_found_once_it_lasts(time_us, verdict):
    times_us = ([[15 if verdict == "slower" else 7]] + [[10]] * 7) * 4 + [[time_us]] * 5
    *first, fifth = judge_nights(times_us, last=5)
    assert {found.verdict for found in first} == {"inconclusive"}
    assert (fifth.verdict, fifth.before_us, fifth.ratio) == (verdict, 10, time_us / 10)


def test_an_earlier_step_hides_no_smaller_one():
    assert last_verdicts(lambda draw: step(0.7, 20) + step(0.12, 1), count=50)["slower"] >= 49


def test_a_slow_machine_is_no_slow_build():
    slow = step(0.5, 1)
    assert last_verdicts(lambda draw: slow, slow, count=20) == {"inconclusive": 20}
    assert last_verdicts(lambda draw: 3 * slow, slow, count=20) == {"slower": 20}
    slow = step(0.5, 8)
    assert last_verdicts(lambda draw: slow, slow, count=20, last=8).keys() <= {
        "same",
        "inconclusive",
    }
    assert last_verdicts(lambda draw: 3 * slow, slow, count=20, last=8) == {"slower": 20}


def test_an_earlier_slow_night_of_the_machine_hides_no_step():
    slow = 0.5 * (np.arange(100) == 40)
    assert last_verdicts(lambda draw: slow + step(0.2, 1), slow, count=20) == {"slower": 20}


@pytest.mark.parametrize("before", range(1, 13))
def test_a_step_of_10_percent_is_found_once_seven_results_lie_before_it(before):
    def verdict(time_us):
        [found] = judge_nights([[10.0] * 2] * before + [[time_us] * 2])
        assert found.ratio == pytest.approx(time_us / 10)
        return found.verdict

    assert (verdict(11), verdict(20)) == ("slower" if before >= 7 else "same", "slower")


@pytest.mark.skipif(not LABELLED.exists(), reason="needs the labelled series")
def test_the_steps_of_real_series():
    """A step of twice the threshold or less may stay inconclusive in these noisy series."""
    found, false_slowdowns, quiet_nights = {}, 0, 0
    for series in map(json.loads, LABELLED.read_text().splitlines()):
        values = np.array(series["values"], float)
        for start, end in pairwise([0, *series["changes"], len(values)]):
            verdicts = judge_nights(values[start:end, None], last=end - start - 7)
            false_slowdowns += sum(one.verdict == "slower" for one in verdicts)
            quiet_nights += len(verdicts)
        for at in series["changes"]:
            percent = 100 * (np.median(values[at : at + 10]) / np.median(values[at - 10 : at]) - 1)
            verdicts = {one.verdict for one in judge_nights(values[: at + 10, None], last=10)}
            found[round(percent)] = verdicts & {"slower", "faster"}
    assert {percent: own for percent, own in found.items() if abs(percent) > 6} == {
        **{percent: {"slower"} for percent in (7, 16)},
        **{percent: {"faster"} for percent in (-8, -9, -12)},
    }
    assert false_slowdowns < 0.003 * quiet_nights


def test_the_margin_of_a_young_series_is_welchs_whatever_the_numbers_of_processes():
    """The ends were worked out from Welch's formula, and a table of Student's t at 99.5%."""
    wide, narrow = [1.0, math.e**0.2], [1.0] * 3  # One degree of freedom: 63.657.
    even = [1.0, math.e**0.02]  # Against itself, two: 9.925.
    found = margins_between_processes(
        [(even, even), (narrow, []), (wide, narrow), (narrow, narrow)]
    )
    assert found.pop(1) is None
    expected = [9.925 * 0.02 / math.sqrt(2), 63.657 * 0.1, 0]
    assert [math.log(margin) for margin in found] == pytest.approx(expected, rel=1e-4)


def test_noise_between_processes_makes_no_suspects_in_a_young_series_and_a_step_does():
    draw = np.random.default_rng(0)

    def verdicts(ratio, sigma):
        nights = ([[1], [ratio]] * draw.lognormal(0, sigma, (2, 4)) for _ in range(300))
        return {judge_nights(times_us)[0].verdict for times_us in nights}

    assert verdicts(1, 0.2) <= {"same", "inconclusive"}
    assert verdicts(1.5, 0.02) == {"slower"}


@pytest.mark.parametrize(
    ("times_us", "control_us", "verdict"),
    [
        ([20, 20.2, 19.8], 55, "inconclusive"),
        ([50, 50.2, 49.8], 55, "slower"),
        ([6, 6.1, 5.9], 17, "inconclusive"),
    ],
)
def test_a_young_series_allows_for_the_machines_speed(times_us, control_us, verdict):
    assert judge_nights([[10, 10.1, 9.9], times_us], [30, control_us])[0].verdict == verdict


def test_one_process_is_no_evidence():
    assert judge_nights([[10], [100]])[0].verdict == "inconclusive"


@pytest.mark.parametrize("is_one_build", [False, True])
def test_a_machine_that_stays_slower_makes_no_suspect_later(is_one_build):
    controls_us = np.array([1] * 20 + [1.3] * 20)
    found = judge_nights(controls_us[:, None] ** 1.4, controls_us, 20, is_one_build)
    assert "slower" not in {one.verdict for one in found}
