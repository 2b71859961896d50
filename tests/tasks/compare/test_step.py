"""A traced step's verdict, and which cases get the waves. The times are invented."""

import contextlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from opbench._formats import findings_of
from opbench_tasks.base.cases import Case
from opbench_tasks.compare import settle
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.step import steps_of
from opbench_tasks.compare.trial import Trial
from opbench_tasks.gate.two_targets import ComparisonReport
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.timing import Timing
from opbench_tasks.summary.model_step import step_verdicts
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
    def run(ratios, noise=0.03, seed=0, fault=lambda *_: None, **differing):
        """`ratios` go by the start of a case's name. Each wave moves all the times by some 10%.

        `fault` may replace a wave's sides. `differing` gives the small cases another file or mode.
        """
        draw, waves, levels = np.random.default_rng(seed), Counter(), {}

        def measure(case):
            waves[name := case.case_id] += 1
            ratio = next((r for start, r in ratios.items() if name.startswith(start)), 1)
            level = levels.setdefault(wave.id, draw.normal(0, 0.1))
            times = MODEL[name][0] * np.exp(level + draw.normal(0, noise, (2, 4, 1)))
            sides = [Measurement("ok", samples_us=t.tolist()) for t in (ratio * times[0], times[1])]
            return fault(name, waves[name], sides) or sides

        wave, trials = InventedWave(measure, forks=True), []
        monkeypatch.setattr(settle, "open_wave", lambda *_: contextlib.nullcontext(wave))
        for name, (_, calls) in MODEL.items():
            case = Case(name, name, name.split()[0], "cpu", "forward", "", {}, "a.py", name)
            case = replace(case, calls_per_step=calls, **differing if "small" in name else {})
            trials.append(Trial(case, Rules(), len(MODEL)))
        steps = steps_of(trials, Rules())
        settle.settle(trials, [None, None], Timing(), Rules(), shown=False, steps=steps)
        rows = [trial.result for trial in trials]
        report = ComparisonReport(None, None, "", rows, [], steps=[s.result(rows) for s in steps])
        return report, "".join(step_verdicts(report.steps)).removesuffix(". "), waves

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
    assert report.steps[0].whole.ratio_low < 1.075 < report.steps[0].whole.ratio_high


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


@pytest.mark.parametrize(("status", "fails"), [("error", True), ("skipped", False)])
def test_a_step_is_not_the_same_without_one_of_its_cases(compared, status, fails):
    def fault(name, _, sides):
        lacking = Measurement(status, error="no")
        return name == "addmm 0" and [lacking, sides[1] if fails else lacking]

    report, line, _ = compared({}, fault=fault)
    assert " is inconclusive: " in line and line.endswith("1 case that could not be compared")
    assert ("step" in findings_of(report)) == fails


def test_a_wave_that_both_sides_lose_does_not_end_the_step(compared):
    def fault(name, wave, _):
        return name.startswith("addmm") and wave == 2 and [Measurement("crashed", error="no")] * 2

    assert "step" in findings_of(compared({"addmm": 1.06}, noise=0.01, fault=fault)[0])


def test_pauses_count_towards_the_step(compared):
    def pausing(_, __, sides):
        pairs = zip(sides, (1.07, 1), strict=True)
        return [replace(one, means_us=[n * t for [t] in one.samples_us]) for one, n in pairs]

    assert "step" in findings_of(compared({}, noise=0.01, fault=pausing)[0])


@pytest.mark.parametrize(
    ("differing", "start"),
    [
        ({"file": "b.py"}, "The step of b.py"),
        ({"mode": "jit"}, "Your model's step in the mode jit"),
    ],
)
def test_each_trace_and_mode_is_a_step_of_its_own(compared, differing, start):
    report, line, _ = compared({"small": 1.2}, noise=0.01, **differing)
    assert line.startswith(f"{start} is slower") and line.count(" is the same") == 1
    assert "step" in findings_of(report)


def test_unchanged_steps_are_never_called_changed_and_their_intervals_hold(compared):
    wholes = [compared({}, noise=0.05, seed=seed)[0].steps[0].whole for seed in range(30)]
    assert {whole.verdict for whole in wholes} == {"same"}
    assert sum(whole.ratio_low < 1 < whole.ratio_high for whole in wholes) >= 27
