"""A traced step's verdict, and which cases get the waves. The times are invented."""

import contextlib
from collections import Counter

import numpy as np
import pytest

from opbench._formats import findings_of
from opbench_tasks.base.cases import Case
from opbench_tasks.compare import settle
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.step import StepTrial
from opbench_tasks.compare.trial import Trial
from opbench_tasks.compare.weights import weigh
from opbench_tasks.gate.two_targets import ComparisonReport
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.timing import Timing
from opbench_tasks.summary.model_step import step_verdict
from tests.invented_wave import InventedWave

# By case: its time in µs, and its calls. The products are 92% of the step, and the rest 5%.
MODEL = {
    **{f"addmm {n}": (1600, 6) for n in range(4)},
    "gelu": (200, 6),
    "view": (1, 8),
    **{f"small{n}": (10, 4) for n in range(50)},
}


@pytest.fixture
def compared(monkeypatch):
    def run(ratios, noise=0.03, seed=0, failing=()):
        """`ratios` go by the start of a case's name. Each wave moves all the times by some 10%."""
        draw, waves, levels = np.random.default_rng(seed), Counter(), {}

        def measure(case):
            waves[case.case_id] += 1
            ratio = next((r for start, r in ratios.items() if case.case_id.startswith(start)), 1)
            level = levels.setdefault(wave.id, draw.normal(0, 0.1))
            times = MODEL[case.case_id][0] * np.exp(level + draw.normal(0, noise, (2, 4, 1)))
            sides = [Measurement("ok", samples_us=t.tolist()) for t in (ratio * times[0], times[1])]
            return [Measurement("error", "no"), sides[1]] if case.case_id in failing else sides

        wave = InventedWave(measure, forks=True)
        monkeypatch.setattr(settle, "open_wave", lambda *_: contextlib.nullcontext(wave))
        calls = {name: calls for name, (_, calls) in MODEL.items()}
        cases = [
            Case(name, name, name.split()[0], "cpu", "forward", "", {}, "", name, calls_per_step=n)
            for name, n in calls.items()
        ]
        trials = [Trial(case, Rules(), len(cases)) for case in cases]
        step = StepTrial(trials, Rules())
        settle.settle(
            trials, [None, None], Timing(), Rules(), shown=False, between_waves=step.steer
        )
        rows = [trial.result for trial in trials]
        report = ComparisonReport(
            None, None, "", rows, [], step=weigh(rows, calls, step.result(rows))
        )
        return report, "".join(step_verdict(report.step)), waves

    return run


def test_a_slower_view_is_no_finding_and_gets_no_further_wave(compared):
    report, line, waves = compared({"view": 1.14})
    assert line.startswith("Your model's step is the same: ") and "view" not in line
    assert findings_of(report) <= {"same", "inconclusive"}
    assert waves["view"] == 1 < waves["addmm 0"]


def test_slower_products_make_the_step_slower(compared):
    report, line, waves = compared({"addmm": 1.08, "view": 1.14})
    assert line.startswith("Your model's step is slower: +") and line.endswith("mostly in addmm")
    assert "step" in findings_of(report) and waves["view"] == 1
    assert report.step.whole.ratio_low < 1.075 < report.step.whole.ratio_high


def test_many_cases_that_are_each_negligible_add_up(compared):
    report, line, waves = compared({"small": 2.5}, noise=0.01)
    assert {row.verdict for row in report.rows} == {"same"}
    assert "step" in findings_of(report) and line.endswith("spread over many operators")
    assert sum(waves[f"small{n}"] >= 3 for n in range(50)) > 45


def test_one_slower_operator_need_not_make_the_step_slower(compared):
    report, line, _ = compared({"gelu": 1.3}, noise=0.01)
    assert findings_of(report) == {"same", "slower"} and "is the same" in line


def test_a_faster_step_names_no_operator_that_got_slower(compared):
    _, line, _ = compared({"addmm": 0.8, "gelu": 2})
    assert line.startswith("Your model's step is faster: -") and line.endswith("mostly in addmm")


def test_a_case_that_fails_is_left_out_and_named(compared):
    report, line, _ = compared({}, failing=["addmm 0"])
    assert line.startswith("Your model's step, less 1 case that could not be compared, is")
    assert "failed" in findings_of(report)


def test_unchanged_steps_are_never_called_changed_and_their_intervals_hold(compared):
    wholes = [compared({}, noise=0.05, seed=seed)[0].step.whole for seed in range(30)]
    assert {whole.verdict for whole in wholes} == {"same"}
    assert sum(whole.ratio_low < 1 < whole.ratio_high for whole in wholes) >= 27
