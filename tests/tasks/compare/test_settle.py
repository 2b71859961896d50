"""Who gets the budget. Each wave of a case takes one second of an invented clock."""

import contextlib
from types import SimpleNamespace

import numpy as np

from opbench_tasks.base.cases import Case
from opbench_tasks.compare import settle
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.rounds import Measurement
from opbench_tasks.measure.timing import Timing


def test_an_earlier_suspect_gets_its_waves_before_any_other_case(monkeypatch):
    draw, timed = np.random.default_rng(0), []

    def measure(case, *_):
        timed.append(case.op)
        ratio, noise = (1.1, 0.003) if case.op == "suspect" else (1.2, 0.5)
        samples = [r * np.exp(draw.normal(0, noise, (4, 1))) for r in (ratio, 1)]
        return [Measurement("ok", samples_us=side.tolist()) for side in samples]

    wave = SimpleNamespace(id="", sides=lambda _: None, measure=measure)
    monkeypatch.setattr(settle, "open_wave", lambda *_: contextlib.nullcontext(wave))
    monkeypatch.setattr(settle, "time", SimpleNamespace(monotonic=lambda: len(timed)))
    rules, names = Rules(budget_s=4), [*"abcdefgh", "suspect"]
    trials = [Trial(Case(n, n, n, "cpu", "forward", "", {}, "", n), rules, 9) for n in names]
    trials[-1].was_suspect = True
    settle.settle(trials, [], Timing(), rules, shown=False)
    assert trials[-1].result.verdict == "slower"
    assert (timed[0], timed[9:11], len(timed)) == ("suspect", ["suspect"] * 2, 9 + 4)
