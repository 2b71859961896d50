"""A busy machine does not make a call look as if it remembered its result."""

import random
import time

import torch

from opbench_probe.checking.instance import Instance
from opbench_probe.checking.repeats import MOST_GAIN, gain_from_repeats


def gain_of(monkeypatch, duration_ns):
    """The call runs the same operator each time, and takes as long as `duration_ns` says."""
    x, clock_ns = torch.ones(4), [0]

    def call():
        clock_ns[0] += duration_ns(x[0].item())

    with monkeypatch.context() as patch:
        patch.setattr(time, "perf_counter_ns", lambda: clock_ns[0])
        return gain_from_repeats(Instance((call, call), [x], "cpu", lambda: None), 0, "cpu")


def test_calls_that_mostly_wait_for_a_core_gain_nothing(monkeypatch):
    draws = random.Random(0)
    gains = [
        gain_of(monkeypatch, lambda _: 200_000 if draws.random() < 0.2 else 4_000_000)
        for _ in range(300)
    ]
    assert max(gains) < MOST_GAIN


def test_a_cache_that_no_operator_shows_is_found(monkeypatch):
    last = [None]

    def duration_ns(value):
        is_known, last[0] = last[0] == value, value
        return 10_000 if is_known else 1_000_000

    assert gain_of(monkeypatch, duration_ns) > 50
