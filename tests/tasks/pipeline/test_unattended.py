import sys
from datetime import UTC, datetime, timedelta

import pytest

from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.pipeline import shard
from opbench_tasks.pipeline.finish import finish_run, record_failure
from opbench_tasks.pipeline.plan import empty_plan, resume_run
from opbench_tasks.pipeline.unattended import begin_run, report_dead_runs
from opbench_tasks.report.assembly import read_report
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.store.store import Store
from opbench_tasks.summary.render import as_text
from opbench_tasks.summary.run import summarise

NIGHT = {"cron": "30 2 * * *", "timezone": "Europe/Paris", "tag": "long"}


@pytest.fixture
def settings(tmp_path, quick):
    targets = {"new": {"python": sys.executable}}
    schedules = {"nightly": NIGHT}
    return load_settings(store=f"{tmp_path}/s", targets=targets, schedules=schedules, timing=quick)


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def text(report):
    return as_text(summarise(report))


def test_a_run_that_cannot_be_planned_is_the_latest_report(settings):
    published = []
    with pytest.raises(WorkError, match="unknown target"):
        begin_run(settings, datetime.now(UTC), None, {"target": "nwe"}, {}, published.append)
    report = read_report(settings)
    assert published == [report]
    assert text(report).startswith("Action needed: the run failed, and timed nothing\n")
    assert "unknown target 'nwe'; nearest: new" in text(report)
    with pytest.raises(UsageError, match="planned no case"):
        resume_run(settings, report.plan.run_id)


def test_a_night_that_starts_after_its_deadline_gives_way(settings):
    with pytest.raises(WorkError, match=r"nightly was due at .* had not started by its deadline"):
        begin_run(settings, datetime.now(UTC) - timedelta(days=1), "nightly", {}, {}, print)


def test_each_night_that_never_ran_is_reported_once(settings):
    def silent(*now):
        return [report.plan.run_id[:13] for report in report_dead_runs(settings, utc(*now))]

    assert silent(2026, 3, 26, 12) == []  # From now on, nights are owed.
    assert silent(2026, 3, 27, 9) == []  # This one may still come.
    for due in utc(2026, 3, 28, 1, 30), utc(2026, 3, 29, 1, 30):  # On the 29th, 02:30 is skipped.
        record_failure(settings, empty_plan(settings, due, "nightly"), "it did start")
    assert silent(2026, 3, 30, 20) == ["20260327-0130", "20260330-0030"]
    assert silent(2026, 3, 30, 21) == []
    assert "due at 2026-03-30 00:30 UTC" in text(read_report(settings))


def test_a_run_whose_parent_died_is_reported_after_its_deadline(settings, add_run):
    settings = load_settings(store=settings.store)
    add_run(Store(settings.store), {"a": 1, "b": None}, plan={"deadline": utc(2026, 1, 30, 12)})
    assert text(read_report(settings)).startswith(
        "Too early to say: the run has not ended, 1 missing"
    )
    assert list(report_dead_runs(settings, utc(2026, 1, 30, 11))) == []
    [report] = report_dead_runs(settings, utc(2026, 1, 30, 13))
    assert text(report).startswith("Action needed: 1 missing")
    assert "died before its report" in text(report)
    assert list(report_dead_runs(settings, utc(2026, 1, 30, 14))) == []


def test_a_resumed_run_is_watched_again_and_a_damaged_one_stops_no_other(
    settings, add_run, tmp_path
):
    settings, store = load_settings(store=settings.store), Store(settings.store)
    runs = [add_run(store, {"a": 1}) for _ in range(2)]
    for run_id in runs:
        finish_run(settings, run_id, {})
        resume_run(settings, run_id)
        store.write_plan(store.read_plan(run_id).model_copy(update={"deadline": utc(2026, 2, 1)}))
    next(tmp_path.glob(f"s/results/*/{runs[0]}*")).write_bytes(b"torn")
    headlines = [
        summarise(report).headline for report in report_dead_runs(settings, utc(2026, 2, 2))
    ]
    assert ["a file of the store is skipped" in line for line in headlines] == [True, False]
    assert all("left unconfirmed" in line for line in headlines)
    assert list(report_dead_runs(settings, utc(2026, 2, 2))) == []


def test_after_a_failed_report_the_shards_that_died_are_still_told(settings, add_run):
    store = Store(settings.store)
    record_failure(settings, store.read_plan(add_run(store, {"a": 1})), "it hung")
    assert text(read_report(settings)).startswith("Action needed: 1 shard left unconfirmed")


def test_a_shard_that_stored_its_cases_but_no_verdicts_is_not_all_clear(settings, add_run):
    run_id = add_run(Store(settings.store), {"a": 1})
    assert text(finish_run(settings, run_id, {0: "died"})).startswith(
        "Action needed: 1 shard left unconfirmed"
    )
    Store(settings.store).mark_finished(run_id, 0)
    assert text(finish_run(settings, run_id, {0: "died"})).startswith(
        "Nothing new to act on: 1 new case\n"
    )


SUITE = """
class Naps(op_bench.TorchBenchmarkBase):
    def init(self, n):
        self.seconds = float(os.environ["NAP"])
    def forward(self):
        time.sleep(self.seconds)
op_bench.generate_pt_test(op_bench.cross_product_configs(n=[1, 2, 3], tags=["short"]), Naps)
"""


def test_pools_have_their_own_targets_and_a_stopped_shard_goes_on_where_it_was(
    tmp_path, write_benchmark, quick, monkeypatch
):
    def target(nap):
        return {"env": {"NAP": nap}}

    settings = load_settings(
        store=f"{tmp_path}/s",
        suite=str(write_benchmark(tmp_path / "naps.py", SUITE)),
        timing=quick | {"processes": 1},
        target="new",
        targets={"new": target("0.001")},
        schedules={"nightly": {"cron": "0 3 * * *"}},
        pools={"arm": {"devices": "cpu", "targets": {"new": target("0.05")}}},
    )
    due, store = datetime.now(UTC), Store(settings.store)
    run_id = begin_run(settings, due, "nightly", {}, {}, print).run_id
    shard.run_shard(settings, run_id, 0)

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(shard, "_SAVE_EVERY_S", 0)
    with pytest.raises(KeyboardInterrupt), shard.open_shard(settings, run_id, 1) as work:
        work.time_batch(work.batches[0], interrupt)
    before = store.read_results(run_id)
    again = begin_run(settings, due, "nightly", {}, {}, print)
    assert (len(before), again.run_id, shard.unfinished_shards(settings, again)) == (4, run_id, [1])
    shard.run_shard(settings, run_id, 1)
    assert store.read_results(run_id)[:4] == before

    findings = finish_run(settings, run_id, {}).findings
    expected = [("opbench-cpu", False)] * 3 + [("arm", True)] * 3
    assert [(f.pool, f.median_us > 50_000) for f in findings] == expected
    outcome = store.read_outcome(run_id)
    assert (outcome.planned, outcome.statuses) == (6, {"ok": 6})
    assert len({row["testbed"] for row in store.read_results(run_id)}) == 2
    assert outcome.durations_s["arm/short/cpu/Naps"] > 0.15


def test_a_run_with_a_damaged_plan_is_reported_once(settings, add_run):
    settings, store = load_settings(store=settings.store), Store(settings.store)
    store.files.write(key := f"runs/{add_run(store, {'a': 1})}/plan.json", b"torn")
    [report] = report_dead_runs(settings, utc(2026, 2, 2))
    assert f"{key} is damaged" in text(report) and store.files.read(key) == b"torn"
    assert list(report_dead_runs(settings, utc(2026, 2, 2))) == []
