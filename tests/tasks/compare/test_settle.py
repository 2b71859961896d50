"""Who gets the budget, and new interpreters. A wave of a case takes one invented second."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

from opbench_tasks.base.cases import Case
from opbench_tasks.compare import settle
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.timing import Timing
from tests.invented_wave import InventedWave


def test_an_earlier_suspect_gets_its_waves_before_any_other_case(monkeypatch):
    draw, timed = np.random.default_rng(0), []

    def measure(case, *_):
        timed.append(case.op)
        ratio, noise = (1.1, 0.003) if case.op == "suspect" else (1.2, 0.5)
        samples = [r * np.exp(draw.normal(0, noise, (4, 1))) for r in (ratio, 1)]
        return [Measurement("ok", samples_us=side.tolist()) for side in samples]

    wave = InventedWave(measure)
    monkeypatch.setattr(settle, "open_wave", lambda *_: contextlib.nullcontext(wave))
    monkeypatch.setattr(settle, "time", SimpleNamespace(monotonic=lambda: len(timed)))
    rules, names = Rules(budget_s=4), [*"abcdefgh", "suspect"]
    trials = [Trial(Case(n, n, n, "cpu", "forward", "", {}, "", n), rules, 9) for n in names]
    trials[-1].was_suspect = True
    settle.settle(trials, [], Timing(), rules, shown=False)
    assert trials[-1].result.verdict == "slower"
    assert (timed[0], timed[9:11], len(timed)) == ("suspect", ["suspect"] * 2, 9 + 4)


def settled(monkeypatch, ratio, time_us, inodes=(1, 1), interpreter_sd=0.0, seed=0):
    """Give the row of one case on forks, and how many generations were started for it."""
    draw, luck = np.random.default_rng(seed), {}

    def measure(_):
        shared = luck.setdefault(wave.generations, draw.normal(0, interpreter_sd, (2, 4, 1)))
        times = time_us * np.exp(shared + draw.normal(0, 0.003, (2, 4, 1)))
        times[0] *= ratio
        sides = zip(times, inodes, strict=True)
        return [Measurement("ok", samples_us=own.tolist(), torch_inode=n) for own, n in sides]

    wave = InventedWave(measure, forks=True)
    monkeypatch.setattr(settle, "open_wave", lambda *_: contextlib.nullcontext(wave))
    trial = Trial(Case("a", "a", "a", "cpu", "forward", "", {}, "", "a"), Rules(), 1)
    settle.settle([trial], [], Timing(), Rules(), shown=False)
    return trial.result, wave.generations


@pytest.mark.parametrize(
    ("ratio", "time_us", "inodes", "verdict", "generations"),
    [
        (1, 10, (1, 2), "same", 1),
        (1.1, 10, (1, 1), "slower", 2),
        (1.1, 10, (1, 2), "slower", 3),  # The page cache can move a small call,
        (0.9, 10, (1, 2), "faster", 3),
        (1.1, 1000, (1, 2), "slower", 2),  # but no large one,
        (1.5, 10, (1, 2), "slower", 2),  # and not so far.
        (11, 10, (1, 2), "slower", 1),
        (1 / 11, 10, (1, 2), "faster", 1),
    ],
)
def test_a_case_gets_the_generations_that_it_needs(
    monkeypatch, ratio, time_us, inodes, verdict, generations
):
    row, started = settled(monkeypatch, ratio, time_us, inodes)
    assert (row.verdict, started) == (verdict, generations)


@pytest.mark.parametrize("interpreter_sd", [0.011, 0.05])
def test_what_the_forks_of_an_interpreter_share_is_no_change(monkeypatch, interpreter_sd):
    found = [settled(monkeypatch, 1, 10, interpreter_sd=interpreter_sd, seed=n) for n in range(150)]
    assert {row.verdict for row, _ in found} <= {"same", "inconclusive"}
    assert sum(row.ratio_low <= 1 <= row.ratio_high for row, _ in found) >= 0.93 * 150
    assert max(started for _, started in found) > 1
