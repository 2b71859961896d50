"""The search and its statistics, on builds whose times are invented."""

import contextlib
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from opbench_probe.messages.describing import (
    BuildDescription,
    DescribeBuild,
    Root,
    Surveyed,
    TakeSurvey,
)
from opbench_probe.messages.timing import Build
from opbench_tasks.base.cases import Case
from opbench_tasks.base.errors import WorkError
from opbench_tasks.cause.bisect import bisect
from opbench_tasks.cause.subject import Subject
from opbench_tasks.cause.summaries import summarise_bisection
from opbench_tasks.compare import settle
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.target import Target
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.summary.render import as_text
from opbench_tasks.targets import opening
from tests.invented_wave import InventedWave

CASE = Case("id", "add_cpu", "add", "cpu", "forward", "short", {}, "f.py", "config")


class Builds:
    """Each is a time, "uninstallable", "error", or "late" for one that fails only when timed."""

    def __init__(self, folder):
        self.settings = load_settings(cache={"folder": str(folder)})
        self.draw, self.noise, self.waves, self.interrupt_at = (
            np.random.default_rng(0),
            0.015,
            [],
            0,
        )

    def bisect(self, times, kind="slower", end=None):
        self.times, self.waves = times, []
        targets = [Target(str(n), sys.executable, {"N": str(n)}) for n in range(len(times))]
        return bisect(self.settings, Subject(CASE, self.settings.timing, kind), targets, end)

    def steps(self, *arguments):
        return [(a.verdict, int(a.start), int(a.end)) for a in self.bisect(*arguments)]

    def describe(self, ready):
        commit = f"{int(ready.name):x}" * 40
        return {
            "torch_date": "2026-01-01",
            "torch_version": "2",
            "torch_commit": commit,
            "versions": {},
        }

    @contextlib.contextmanager
    def open_wave(self, sides, *_):
        times = [self.times[int(side.name)] for side in sides]
        if "uninstallable" in times:
            raise WorkError("pip failed")

        def ask(request):
            if isinstance(request, DescribeBuild):
                unknown = dict.fromkeys(BuildDescription.__annotations__)
                return BuildDescription(**unknown | self.describe(sides[0]))
            if isinstance(request, TakeSurvey):
                root = Root("torch", "torch", "2", True, {}, [], [], content=sides[0].name)
                return Surveyed(**dict.fromkeys(Surveyed.__annotations__) | {"roots": [root]})
            if isinstance(request, Build) and "error" in times:
                raise ProbeFailure("error", "it raises")
            return None

        def measure(*_):
            self.waves.append(tuple(side.name for side in sides))
            if len(self.waves) == self.interrupt_at:
                raise KeyboardInterrupt
            return [self.measure(time) for time in times]

        yield InventedWave(measure, SimpleNamespace(ask=ask))

    def measure(self, time):
        if isinstance(time, str):
            return Measurement("error", "it raises")
        samples = time * np.exp(self.draw.normal(0, self.noise, (4, 1)))
        return Measurement("ok", samples_us=samples.tolist())


@pytest.fixture
def builds(tmp_path, monkeypatch):
    builds = Builds(tmp_path)
    monkeypatch.setattr(settle, "open_wave", builds.open_wave)
    monkeypatch.setattr(opening, "open_wave", builds.open_wave)
    return builds


def test_a_step_is_found_wherever_it_is_in_about_log2_comparisons(builds):
    for size, first_bad in [*((16, n) for n in range(1, 16)), (256, 77)]:
        times = [100] * first_bad + [110] * (size - first_bad)
        assert builds.steps(times) == [("found", first_bad - 1, first_bad)]
        assert len(set(builds.waves)) <= np.log2(size) + 4  # The ends, the pair, and both rests.


def test_the_answer_has_the_link_to_its_commits(builds):
    [answer] = builds.bisect([100, 100, 130, 130])
    assert (answer.last_good, answer.first_bad) == ("1", "2")
    assert answer.ratio_low < 1.3 < answer.ratio_high
    link = f"https://github.com/pytorch/pytorch/compare/{'1' * 12}...{'2' * 12}"
    assert answer.link == link and link in as_text(summarise_bisection([answer]))


def test_an_unclear_step_gets_more_waves(builds):
    times = [100] * 5 + [110] * 11
    builds.bisect(times)
    quiet, builds.noise = len(builds.waves), 0.04
    assert builds.steps(times) == [("found", 4, 5)]
    assert len(builds.waves) > 1.5 * quiet


@pytest.mark.parametrize("sizes", [(1.1, 1.1), (1.07, 1.5), (1.5, 1.07)])
def test_two_steps_are_two(builds, sizes):
    times = [100] * 3 + [100 * sizes[0]] * 8 + [100 * sizes[0] * sizes[1]] * 5
    assert builds.steps(times) == [("found", 2, 3), ("found", 10, 11)]


def test_a_small_step_is_found_between_builds_that_met_on_the_way_to_a_large_one(builds):
    times = [100] * 2 + [107] * 2 + [160] * 4
    assert builds.steps(times) == [("found", 1, 2), ("found", 3, 4)]


@pytest.mark.parametrize(
    ("times", "verdict", "words"),
    [
        ([100] * 16, "no difference", "The ends do not differ"),
        ([120] + [100] * 15, "no difference", "The ends do not differ"),
        ([100 * 1.008**n for n in range(16)], "gradual", "No single build"),
    ],
)
def test_no_build_is_blamed_without_a_step(builds, times, verdict, words):
    [answer] = builds.bisect(times)
    assert (answer.verdict, answer.first_bad, answer.last_good) == (verdict, None, None)
    assert words in as_text(summarise_bisection([answer]))


def test_broken_builds_are_stepped_around(builds):
    times = ["error", 100, 100, "late", "uninstallable", 100, 120, 120, "uninstallable"]
    assert builds.steps(times) == [("found", 5, 6)]
    [answer] = builds.bisect([100, 100, "error", "uninstallable", 120])
    assert (answer.last_good, answer.first_bad) == ("1", "4")
    assert answer.untested == {"2": "it raises", "3": "pip failed"}
    assert "between them that could not be run: 2, 3" in as_text(summarise_bisection([answer]))
    with pytest.raises(WorkError, match=r"fewer than two .*\n0: pip failed\n2: it raises"):
        builds.bisect(["uninstallable", 100, "error"])


def test_a_failure_is_bisected_too(builds):
    assert builds.steps([100, 150, 100, "error", "error", "error"], "failing") == [("found", 2, 3)]


def test_it_resumes_and_then_starts_afresh(builds):
    times, builds.noise, builds.interrupt_at = [100] * 11 + [130] * 5, 0.002, 3
    assert builds.steps(times) == [("unfinished", 7, 15)]
    done, builds.interrupt_at = set(builds.waves[:2]), 0
    assert builds.steps(times) == [("found", 10, 11)]
    assert not done & set(builds.waves)
    builds.bisect(times)
    assert done <= set(builds.waves)


def test_a_spent_budget_is_no_answer(builds):
    [answer] = builds.bisect([100, 130], end=datetime.now(UTC) - timedelta(seconds=1))
    assert (answer.verdict, answer.first_bad, builds.waves) == ("unfinished", None, [])
