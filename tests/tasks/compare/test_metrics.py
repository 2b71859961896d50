"""Each metric of a case is a value, from its trial through the store to those who read it."""

import shutil

import pytest

import opbench as api
from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.compare.comparison import for_a_mean
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.step import StepTrial
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.store.sentences import metrics_in, reason_code_in
from opbench_tasks.store.store import Store
from opbench_tasks.summary.render import as_text
from opbench_tasks.summary.run import summarise
from opbench_tasks.track.pool_run import read_pool_run


def launching(launch_us):
    return {"timer": "graph", "launches_us": [[launch_us]] * 4}


def compared(name, before, after, **facts_after):
    return tried(name, before, after, **facts_after).result


def tried(name, before, after, calls=None, **facts_after):
    """`before` and `after` are a kernel's time and a launch's."""
    trial = Trial(
        Case(name, name, name, "cuda", "forward", "short", {}, "f.py", name, calls_per_step=calls),
        Rules(),
        1,
    )
    facts_before = {"first_call_us": 9e3}
    sides = [
        Measurement("ok", samples_us=[[kernel_us]] * 4, **launching(launch_us) | facts)
        for (kernel_us, launch_us), facts in [
            (after, facts_after),
            (before, facts_before),
        ]
    ]
    while trial.can_go_on:
        trial.add(str(trial.result.waves), *sides)
    return trial


def test_each_metric_has_its_own_verdict_and_exact_figures():
    row = compared("mm", (2000, 10), (2000 * 1.00123, 20), first_call_us=90e3)
    found = {one.metric: (one.verdict, one.ratio, one.baseline_us) for one in row.metrics}
    assert found == {
        "kernel": ("same", pytest.approx(1.00123, abs=1e-9), pytest.approx(2000)),
        "launch": ("slower", pytest.approx(2), pytest.approx(10)),
        "first call": ("slower", pytest.approx(10), 9e3),
    }
    assert (row.verdict, row.metric, row.ratio) == ("slower", "launch", pytest.approx(2))
    [in_a_mean] = for_a_mean([row])
    assert (in_a_mean.verdict, in_a_mean.ratio) == found["kernel"][:2]
    assert in_a_mean.ratio_high < 1.01


def step_of(*trials):
    return StepTrial(trials, Rules()).result([trial.result for trial in trials])


def test_a_traced_step_is_weighed_by_its_kernels():
    step = step_of(tried("mm", (2000, 8), (2000, 16), 10), tried("add", (2, 2), (4, 2), 100))
    assert (step.whole.baseline_us, step.whole.ratio) == pytest.approx((20_200, 20_400 / 20_200))
    assert [case.change for case in step.cases] == pytest.approx([0, 200 / 20_200])


def test_a_step_that_waits_for_its_launches_is_weighed_by_those():
    whole = step_of(tried("add", (3, 12), (3, 18), 100)).whole
    assert (whole.verdict, whole.baseline_us, whole.ratio) == ("slower", 1200, pytest.approx(1.5))


def test_the_store_keeps_them_and_levels_follow_the_kernel(track):
    track.night({"a": 100, "b": 100}, facts=launching(100), noise=0)
    report = track.night({"a": 101.234, "b": "crashed"}, facts=launching(200), noise=0)
    sql = "select case_id, metric, decides, verdict, case_reason_code, ratio from metrics"
    rows = api.query(f"{sql} order by all", track.store.location).fillna({"ratio": 0})
    assert rows.fillna("").values.tolist() == [
        ["a", "kernel", False, "same", "", pytest.approx(1.01234, abs=1e-9)],
        ["a", "launch", True, "slower", "", pytest.approx(2)],
        ["b", "typical call", True, "candidate failed", "candidate_fails", 0],
    ]
    levels = api.levels(track.store.location, op="a")
    assert list(levels.level) == pytest.approx([1, 1.01234], abs=1e-5)
    assert levels.level_high.iloc[-1] < 1.03
    assert "a forward: +100% in launch time" in as_text(summarise(report))


def test_an_alert_for_the_launch_hides_no_creep_of_the_kernel(track):
    track.settings = track.settings.overridden(compare={"installation_bias_percent": 0.1})
    for night in range(5):
        facts = launching(100 if night < 2 else 200)
        report = track.night({"a": 300 * 1.012**night}, facts=facts, noise=0)
    assert [case.metric for alert in report.alerts for case in alert.cases] == ["launch"]
    [creep] = report.creeps
    assert creep.ratio == pytest.approx(1.012**4, abs=1e-3)


def test_a_shard_that_is_killed_between_its_tables_leaves_no_stray_metric(track, monkeypatch):
    track.night({"a": 100})
    write = Store.write_shard_rows
    with monkeypatch.context() as patch:
        patch.setattr(
            Store, "write_shard_rows", lambda *a: None if a[1] == "comparisons" else write(*a)
        )
        run_id = track.night({"a": 200}).plan.run_id
    track.builds["2"]["a"] = 300
    track.resume(run_id)
    rows = api.query("select ratio from metrics", track.store.location)
    assert list(rows.ratio) == [pytest.approx(3, rel=0.01)]


def test_a_comparison_without_metrics_is_read_from_its_sentence(track, tmp_path):
    track.night({"a": 100, "b": 100}, facts=launching(100), noise=0)
    plan = track.night({"a": 101.234, "b": "crashed"}, facts=launching(200), noise=0).plan
    for folder in "metrics", "incoming", "index":
        shutil.rmtree(tmp_path / folder, ignore_errors=True)
    [a], [b] = (
        [one.row for one in read_pool_run(track.store, plan).comparisons[name].values()]
        for name in "ab"
    )
    assert (a.metric, a.of_its_work().ratio, a.of_its_work().verdict) == ("launch", 1.012, "same")
    assert (b.metrics, b.reason_code) == ((), "candidate_fails")
    assert list(api.levels(track.store.location, op="a").level) == pytest.approx([1, 1.012])


@pytest.mark.parametrize(
    ("verdict", "sentence", "code"),
    [
        ("inconclusive", "the candidate failed in 2 of 2 waves: error: no", "candidate_fails"),
        ("inconclusive", "the candidate failed in 1 of 12 waves: no", "candidate_fails_sometimes"),
        ("inconclusive", "too noisy after 2 waves; compare.budget_s is spent", "budget_spent"),
        ("no baseline", "an earlier build has been replaced where it was", "build_replaced"),
        ("no baseline", "only another worker has the earlier build", "build_unavailable"),
        ("same", "", None),
    ],
)
def test_a_stored_sentence_gives_its_code(verdict, sentence, code):
    assert reason_code_in(Verdict(verdict), sentence) == code


def test_a_stored_sentence_gives_the_mean_and_the_first_call():
    sentence = (
        "the ratio is the mean's, since some calls pause; a typical one took 5.00 µs before, "
        "5.00 µs after; its first call took 1,200 µs before, 48,000 µs after"
    )
    row = {"ratio": 2.0, "reason": sentence, "verdict": "slower", "device": "cpu"}
    deciding, results = metrics_in(row)
    assert deciding == "mean"
    assert [(one.metric, one.ratio) for one in results] == [("mean", 2), ("first call", 40)]
