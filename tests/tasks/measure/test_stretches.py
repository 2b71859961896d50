"""Pauses and drift, in invented calls."""

import itertools
import random

import pytest

from opbench_tasks.measure import stretches


def calls(time_ns):
    numbers = itertools.count()
    return lambda skipped, pieces: [
        time_ns(n) for n in itertools.islice(numbers, skipped, skipped + pieces)
    ]


@pytest.mark.parametrize("period", [3, 24, 64, 72])
def test_a_pause_every_few_dozen_calls_is_seen_and_counted(period):
    def pausing():
        return calls(lambda n: 100 * (1 + period * (n % period == period - 1)))

    assert stretches.screen(pausing(), 72, 1, lambda: 1) == stretches.Screening(is_uneven=True)
    random.seed(0)
    means_ns = [stretches.mean_ns(pausing(), 72) for _ in range(200)]
    assert sum(means_ns) / 200 == pytest.approx(200, rel=0.02)


@pytest.mark.parametrize(
    "time_ns", [lambda n: 1e6 if n == 30 else 100, lambda n: 100 if n < 40 else 180]
)
def test_a_machine_that_stalls_or_slows_once_shows_nothing(time_ns):
    assert stretches.screen(calls(time_ns), 72, 1, lambda: 1) == stretches.Screening()


def test_drift_is_seen_in_both_directions():
    assert (
        stretches.screen(calls(lambda n: 1e3 * (50 + n)), 72, 1, lambda: 1).drift
        == "from 54.0 µs to 513 µs"
    )
    assert stretches.screen(calls(lambda n: 1e6 / (50 + n)), 72, 1, lambda: 1).drift


def test_a_machine_that_drifts_is_no_case_that_does():
    controls = iter([17, 10])
    speeding_up = calls(lambda n: 1e4 / (1 + n / 50) ** 0.25)
    assert stretches.screen(speeding_up, 72, 1, controls.__next__) == stretches.Screening()
    assert stretches.screen(calls(lambda n: 1e4 / (1 + n / 50) ** 0.25), 72, 1, lambda: 1).drift


def test_calls_that_slow_down_anew_in_each_stretch_do_not_drift():
    def ask(_, pieces):
        return [100 + 50 * n / pieces for n in range(pieces)]

    assert stretches.screen(ask, 72, 1, lambda: 1) == stretches.Screening()


def test_slow_calls_get_a_shorter_stretch_or_none():
    assert [stretches.pieces_for(ms * 1e6) for ms in (0.1, 3, 10, 30, 200)] == [72, 72, 25, 12, 0]
