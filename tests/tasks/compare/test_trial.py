"""The statistics, on seeded and invented timings."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from opbench_tasks.base.cases import Case
from opbench_tasks.compare.estimate import Errors, estimate
from opbench_tasks.compare.groups import across_processes, moved_together
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.trial import Trial
from opbench_tasks.gate.outcomes import outcome_of
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.spread import process_times

RULES = Rules()
CRASH = Measurement("crashed", "Segmentation fault")


def case(op="op", number=0):
    name = f"{op}_{number}"
    return Case(name, name, op, "cpu", "forward", "short", {}, "f.py", name)


def plain(draw):
    return draw.normal(0, 0.017, (8, 1)) + draw.normal(0, 0.01, (8, 10))


def two_humped(draw):
    return plain(draw) + 0.4 * (draw.random((8, 1)) < 0.3)


def drifting(draw):
    return plain(draw) + draw.normal(0, 0.5) + np.cumsum(draw.normal(0, 0.15, 10))


def disturbed(draw):
    return 3 * plain(draw) + draw.exponential(1, (8, 10)) * (draw.random((8, 10)) < 0.3)


def shared_by_a_wave(draw):
    return plain(draw) + np.repeat(draw.normal(0, 0.007, 2), 4)[:, None]


def judged(draw, ratio=1.0, noise=plain, bias=0.0, time_us=10, about=None):
    trial, installed = Trial(about or case(), RULES, 1000), draw.normal(0, bias)
    while trial.undecided and trial.result.waves < RULES.max_waves:
        times = time_us * np.exp(noise(draw))
        times[:4] *= ratio * math.exp(installed)
        sides = (Measurement("ok", samples_us=side.tolist()) for side in (times[:4], times[4:]))
        trial.add(str(trial.result.waves), *sides)
    return trial.result


def many(count, **options):
    draw = np.random.default_rng(0)
    rows = [judged(draw, **options) for _ in range(count)]
    return rows, Counter(row.verdict for row in rows)


@pytest.mark.parametrize(
    ("noise", "most_unclear"),
    [
        (plain, 0.02),
        (drifting, 0.02),
        (shared_by_a_wave, 0.05),
        (disturbed, 0.7),
        (two_humped, 0.95),
    ],
)
def test_noise_makes_cases_inconclusive_and_raises_no_alarm(noise, most_unclear):
    _, verdicts = many(400, noise=noise, bias=0.005)
    assert set(verdicts) <= {"same", "inconclusive"}
    assert verdicts["inconclusive"] <= most_unclear * 400


@pytest.mark.parametrize("noise", [plain, drifting])
@pytest.mark.parametrize(
    ("ratio", "verdict", "share"),
    [(1.1, "slower", 0.98), (1.05, "slower", 0.9), (0.9, "faster", 0.98)],
)
def test_a_change_is_confirmed_but_never_before_the_third_wave(noise, ratio, verdict, share):
    rows, verdicts = many(200, ratio=ratio, noise=noise)
    assert verdicts[verdict] >= share * 200
    confirmed = [row for row in rows if row.verdict == verdict]
    assert min(row.waves for row in confirmed) == 3
    assert not any(row.ratio_low <= 1 <= row.ratio_high for row in confirmed)


def test_a_change_below_the_threshold_is_none():
    assert "slower" not in many(200, ratio=1.015)[1]


@pytest.mark.parametrize("ratio", [1, 1.03, 1.05])
def test_intervals_cover_the_truth_though_trials_stop_when_they_like(ratio):
    rows, _ = many(500, ratio=ratio, bias=0.003)
    assert sum(row.ratio_low <= ratio <= row.ratio_high for row in rows) >= 0.93 * 500


def test_an_inconclusive_case_has_its_reason():
    assert {row.reason for row in many(9, noise=lambda d: 20 * plain(d))[0]} >= {
        "too noisy after 16 waves"
    }
    assert "too near the threshold after 16 waves" in {r.reason for r in many(30, ratio=1.029)[0]}


def test_a_case_stops_once_more_waves_cannot_decide_it():
    def waves(scatter):
        draw, trial = np.random.default_rng(0), Trial(case(), RULES, 1000)
        while trial.can_go_on:
            times = 10 * np.exp(scatter * np.repeat([[-1.5, -0.5, 0.5, 1.5]], 2, 0))[..., None]
            times *= np.exp(draw.normal(0, 0.001, times.shape))
            trial.add("w", *(Measurement("ok", samples_us=side.tolist()) for side in times))
        return trial.result.verdict, trial.result.waves

    assert waves(0.3) == ("inconclusive", 6)
    verdict, number = waves(0.04)
    assert verdict == "same" and number > 5


def with_means(typical, mean, **facts):
    draw, trial = np.random.default_rng(0), Trial(case(), RULES, 1000)
    while trial.can_go_on:
        own, other = (10 * ratio * np.exp(draw.normal(0, 0.003, (4, 1))) for ratio in (typical, 1))
        means = (mean * own[:, 0] / typical).tolist(), other[:, 0].tolist()
        first = Measurement(
            "ok", samples_us=own.tolist(), means_us=means[0], **{"first_call_us": 50} | facts
        )
        trial.add(
            "w",
            first,
            Measurement("ok", samples_us=other.tolist(), means_us=means[1], first_call_us=50),
        )
    return trial.result


@pytest.mark.parametrize(
    ("typical", "mean", "verdict", "ratio"),
    [(1, 2, "slower", 2), (0.8, 2, "slower", 2), (1.2, 2, "slower", 1.2), (1, 1, "same", 1)],
)
def test_the_ratio_is_the_means_where_that_tells_more(typical, mean, verdict, ratio):
    row = with_means(typical, mean)
    assert (row.verdict, row.ratio) == (verdict, pytest.approx(ratio, rel=0.01))
    assert ("the mean's" in (row.reason or "")) == (ratio != typical)


def test_a_first_call_is_reported_only_beyond_what_every_call_has_gained():
    row = with_means(1, 1, first_call_us=200_000)
    assert (row.verdict, row.waves) == ("same", 3)
    assert (
        row.slower_first_call
        and row.reason == "its first call took 50.0 µs before, 200,000 µs after"
    )
    assert with_means(1, 1, first_call_us=5000).slower_first_call is None
    assert with_means(4000, 4000, first_call_us=200_000).slower_first_call is None


def test_threads_that_shared_their_cores_give_no_verdict_and_no_ratio():
    row = with_means(0.13, 0.13, shared_cores=True)
    assert (row.verdict, row.ratio, row.reason) == (
        "inconclusive",
        None,
        "other work shared its cores",
    )


def test_one_wave_is_yuens_test():
    one, two = np.exp(np.random.default_rng(0).normal(0, [[0.01], [0.05]], (2, 15)))
    found = estimate([one], [two], Errors(0))
    theirs = stats.ttest_ind(np.log(one), np.log(two), equal_var=False, trim=0.2)
    assert (found.p_value, found.freedom) == pytest.approx((theirs.pvalue, theirs.df))


def test_no_number_of_processes_outweighs_the_bias_of_an_installation():
    assert estimate([[1.01] * 500], [[1.0] * 500], Errors(0.005)).p_value > 0.01


def test_waves_that_disagree_count_as_few_values():
    steady = [[1, 1.001, 0.999, 1]] * 3
    moving = [
        [time * level for time in wave] for wave, level in zip(steady, (1.1, 1.2, 1.3), strict=True)
    ]
    assert estimate(moving, steady, Errors(0)).freedom == 2


def test_round_effects_and_a_disturbed_block_are_removed():
    samples = np.outer([1, 2, 3, 4], [1, 1, 5, 1, 2.0])
    samples[1, 0] = 99
    assert process_times(samples.tolist()) == pytest.approx([1, 2, 3, 4])


def test_one_process_a_side_needs_more_waves_and_identical_times_are_the_same():
    trial, verdicts = Trial(case(), RULES, 1000), []
    for _ in range(5):
        trial.add("w", *[Measurement("ok", samples_us=[[5.0]])] * 2)
        verdicts.append(trial.result.verdict)
    assert (verdicts[0], verdicts[-1]) == ("inconclusive", "same")


OK = Measurement("ok", samples_us=[[1.0]] * 4)


@pytest.mark.parametrize(
    ("waves", "verdict"),
    [
        ([(CRASH, OK)] * 2, "inconclusive"),
        ([(CRASH, OK)] * 3, "candidate failed"),
        ([(CRASH, None)] * 3, "candidate failed"),
        ([(CRASH, OK), (OK, OK)] * 3, "candidate failed"),
        ([(CRASH, OK), (OK, OK), (OK, OK)], "inconclusive"),
        ([(OK, CRASH)] * 3, "baseline failed"),
        ([(CRASH, CRASH)] * 2, "inconclusive"),
        ([(CRASH, CRASH)] * 3, "both failed"),
        ([(OK, Measurement("skipped", "no such operator"))], "skipped"),
    ],
)
def test_a_failure_needs_three_waves_too(waves, verdict):
    trial = Trial(case(), RULES, 1000)
    for wave in waves:
        if trial.undecided:
            trial.add("w", *wave)
    assert trial.result.verdict == verdict
    assert trial.result.reason.endswith(("Segmentation fault", "no such operator"))


TWICE = Measurement("ok", samples_us=[[2.0]] * 4)
TOO_LARGE = Measurement("skipped", "too large", skip_reason="too_large")


@pytest.mark.parametrize("trouble", [CRASH, TOO_LARGE])
@pytest.mark.parametrize("lost", [{0}, {1}, {1, 2, 3, 4}])
def test_a_wave_that_neither_side_is_timed_in_costs_only_that_wave(trouble, lost):
    trial = Trial(case(), RULES, 1000)
    while trial.can_go_on:
        wave = trial.result.waves
        trial.add(str(wave), *([trouble] * 2 if wave in lost else [TWICE, OK]))
    if trouble is TOO_LARGE and 0 in lost:
        assert (trial.result.verdict, trial.result.reason_code) == ("skipped", "too_large")
    else:
        assert (trial.result.verdict, trial.result.ratio) == ("slower", pytest.approx(2))
        assert trial.result.waves == 2 + len(lost)


def test_a_slowdown_stays_a_suspect_if_every_later_wave_fails():
    trial = Trial(case(), RULES, 1000)
    trial.add("0", TWICE, OK)
    while trial.can_go_on:
        trial.add(str(trial.result.waves), CRASH, CRASH)
    assert trial.result.is_suspect and trial.result.ratio == pytest.approx(2)


ONE, ONE_SLOW = (Measurement("ok", samples_us=[[time_us]]) for time_us in (1.0, 2.0))
DISTURBED = Measurement("skipped", "the GPU is throttled", skip_reason="gpu_disturbed")


@pytest.mark.parametrize(
    ("waves", "verdict", "outcome", "count"),
    [
        ([(CRASH, DISTURBED)], "candidate failed", "finding", 3),
        ([(CRASH, OK), (CRASH, OK), (TOO_LARGE, TOO_LARGE)], "inconclusive", "finding", 16),
        ([(ONE_SLOW, ONE), (TOO_LARGE, TOO_LARGE)], "inconclusive", "unchecked", 4),
    ],
)
def test_a_skipped_wave_wipes_out_nothing(waves, verdict, outcome, count):
    trial = Trial(case(), RULES, 1000)
    while trial.can_go_on:
        trial.add(str(trial.result.waves), *waves[min(trial.result.waves, len(waves) - 1)])
    row = trial.result
    assert (row.verdict, outcome_of(row), row.waves) == (verdict, outcome, count)


def test_thresholds_by_operator_and_pattern():
    rules = Rules(thresholds={"conv*": 10, "conv1d": 7, "*_9": 20})
    cases = [case("conv2d"), case("conv1d"), case("add", 9), case("add")]
    assert [rules.threshold_for(c) for c in cases] == [10, 7, 20, 3]
    assert rules.alpha(20_000) == pytest.approx(rules.alpha(1) / 20)


def test_cases_that_moved_together_are_one_group():
    draw = np.random.default_rng(0)
    small = itertools.product("abcdefgh", [0.6, 1, 1.5])
    rows = [judged(draw, 1 + 0.1 / us, time_us=us, about=case(op, us)) for op, us in small]
    rows += [judged(draw, 3, time_us=us, about=case("a", us)) for us in (100, 1000)]
    rows += [judged(draw, 1.5, time_us=us, about=case(f"o{us}")) for us in (3, 9, 30, 99, 300, 999)]
    rows += [judged(draw, 30, time_us=us, about=case("z", us)) for us in range(5000, 5030)]
    groups = moved_together(rows)
    found = [(len(group.rows), group.shift and group.shift.kind) for group in groups]
    assert found == [(24, "per call"), (6, "ratio"), (2, None), (30, None)]
    assert groups[0].shift.size == pytest.approx(0.1, rel=0.1)


def test_two_hundred_cases_in_one_lucky_process_count_as_one():
    draw, rows = np.random.default_rng(0), []
    luck = np.array([1.02, 1.02, 1, 1, 1, 1, 1, 1])[:, None]
    for number in range(200):
        trial, times = Trial(case("op", number), RULES, 1000), luck * np.exp(plain(draw))
        trial.add("w", *(Measurement("ok", samples_us=s.tolist()) for s in (times[:4], times[4:])))
        rows.append(trial.result)
    assert stats.ttest_1samp([row.ratio for row in rows], 1).pvalue < 1e-9
    assert across_processes(rows).p_value > 0.05


@pytest.mark.parametrize("ratio", [1, -1])
def test_processes_that_all_lie_far_apart_decide_however_they_scatter(ratio):
    def scattered(draw):
        return plain(draw) + ratio * np.log([[*draw.choice([2, 30], 4), 1, 1, 1, 1]]).T

    rows, verdicts = many(20, noise=scattered)
    assert verdicts == {"slower" if ratio > 0 else "faster": 20}
    assert {row.waves for row in rows} == {1, 2} and max(row.p_value for row in rows) > 1e-3


@pytest.mark.parametrize(("lacking", "verdict"), [(0, "candidate failed"), (1, "skipped")])
def test_a_candidate_that_lacks_what_the_baseline_has_fails(lacking, verdict):
    trial, sides = Trial(case(), RULES, 1), [Measurement("ok", samples_us=[[1.0]])] * 2
    sides[lacking] = Measurement("skipped", "it has no such operator")
    while trial.undecided:
        trial.add("wave", *sides)
    assert trial.result.verdict == verdict
