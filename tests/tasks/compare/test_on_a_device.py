"""Verdicts on an invented card, whose processes live on. Its scatter is that of an H100."""

import contextlib
from collections import Counter

import numpy as np
import pytest

from opbench_tasks.base.cases import Case
from opbench_tasks.compare import settle
from opbench_tasks.compare.groups import moved_together
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.trial import Trial
from opbench_tasks.gate.two_targets import ComparisonReport
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.summary.comparison import summarise_comparison
from opbench_tasks.targets.builds import Build
from tests.invented_wave import InventedWave


@pytest.fixture
def compare(monkeypatch):
    def compare(cases, kernel=1.0, launch=1.0, timer="graph", kernel_us=5, rules=Rules(), **marks):  # noqa: B008
        draw, by_process = np.random.default_rng(cases), {}

        def measure(case):
            shared = by_process.setdefault(wave.generations, draw.normal(0, 0.009, (2, 2, 1)))
            own = by_process.setdefault(
                (wave.generations, case.op), draw.normal(0, 0.013, (2, 2, 1))
            )
            launches = 10 * np.exp(shared + own + draw.normal(0, 0.024, (2, 2, 1)))
            scatter = 0.05 if timer == "synchronize" else 0.004
            kernels = kernel_us * np.exp(draw.normal(0, scatter, (2, 2, 1)))
            kernels[0] *= kernel
            launches[0] *= launch
            return [
                Measurement(
                    "ok",
                    samples_us=(late if timer == "launch" else early).tolist(),
                    launches_us=late.tolist(),
                    timer=timer,
                )
                for early, late in zip(kernels, launches, strict=True)
            ]

        wave = InventedWave(measure, forks=True)
        monkeypatch.setattr(settle, "open_wave", lambda *_: contextlib.nullcontext(wave))
        names = map(str, range(cases))
        trials = [
            Trial(Case(n, n, n, "cuda", "forward", "", {}, "", n), rules, cases) for n in names
        ]
        for trial in trials:
            vars(trial).update(marks)
        settle.settle(trials, [None, None], Timing(), rules, shown=False)
        return [trial.result for trial in trials], wave.generations

    return compare


def test_unchanged_kernels_are_decided_by_one_pass_and_launches_by_the_same_processes(compare):
    rows, generations = compare(200)
    assert {row.verdict for row in rows} == {"same"} and generations <= 2
    assert sum(row.waves == 1 for row in rows) > 150


@pytest.mark.parametrize(
    ("change", "metric", "generations"),
    [
        ({"kernel": 1.05}, "kernel", 3),
        ({"kernel": 1.02, "rules": Rules(1)}, "kernel", 3),
        ({"kernel": 1.5}, "kernel", 2),
        ({"launch": 1.2}, "launch", 3),
        ({"launch": 1.2, "timer": "launch"}, "launch", 3),
        ({"launch": 1.2, "kernel_us": 400}, "launch", 3),
    ],
)
def test_a_change_is_confirmed_in_fresh_processes(compare, change, metric, generations):
    rows, _ = compare(9, **change)
    assert {(row.verdict, row.metric) for row in rows} == {("slower", metric)}
    assert min(len({one.split(".")[0] for one in row.wave_ids}) for row in rows) == generations


@pytest.mark.parametrize(
    "change",
    [
        {"launch": 1.04},
        {"launch": 1.04, "timer": "launch"},
        {"launch": 1.2, "rules": Rules(launch_threshold_percent=40)},
        {"launch": 1.2, "rules": Rules(thresholds={"*": 40})},
        {"launch": 1.2, "kernel_us": 5000},
    ],
)
def test_one_launch_counts_from_its_own_threshold(compare, change):
    assert {row.verdict for row in compare(5, **change)[0]} == {"same"}


@pytest.mark.parametrize(
    ("launch", "verdict"), [(1.05, "slower"), (1.08, "slower"), (0.95, "faster")]
)
def test_a_shift_that_all_launches_share_is_one_finding(compare, launch, verdict):
    rows, _ = compare(100, launch=launch)
    [group] = moved_together([row for row in rows if row.verdict == verdict])
    assert group.shift.size == pytest.approx(abs(np.log(launch)), abs=0.015)
    assert Counter(row.reason_code for row in group.rows)["shared_launch_shift"] == 32
    build = Build(Target(), "id", "2", None, {})
    summary = summarise_comparison(ComparisonReport(build, build, "here", rows, []), None)
    assert f"the launches of 32 small cases together {verdict} (" in summary.headline


@pytest.mark.parametrize(("launch", "verdict"), [(1.06, "slower"), (1, "same")])
def test_the_few_cases_of_an_alert_on_such_a_shift_are_judged_together(compare, launch, verdict):
    rows, _ = compare(6, launch=launch, shared_a_launch_shift=True)
    launches = {(m.verdict, m.ratio) for row in rows for m in row.metrics if m.metric == "launch"}
    assert launches == {(verdict, next(iter(launches))[1])}


@pytest.mark.parametrize(("kernel", "verdict"), [(1, "same"), (1.07, "slower")])
def test_a_call_that_synchronises_gets_the_waves_that_its_noise_needs(compare, kernel, verdict):
    rows, _ = compare(9, kernel=kernel, timer="synchronize", kernel_us=300)
    assert {row.verdict for row in rows} == {verdict}
    assert max(row.waves for row in rows) > Rules().max_waves
