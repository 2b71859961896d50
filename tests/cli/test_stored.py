"""What a release stored, every later one must open. The stores in tests/stores never change."""

import json
import shutil
from pathlib import Path

import pytest

import opbench as api
from opbench_tasks.store.store import Store
from opbench_tasks.track.snapshots import read_ledger

RUNS = ["20261226-045437-1534120", "20261226-045524-7002ce7", "20261226-045652-411bd88"]
STATES = {"13e37473": "open", "a5dd6de4": "accepted"}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(
        Path(__file__).parents[1] / "stores/format-1", tmp_path / "opbench-store"
    )


def test_its_tables_are_whole_before_and_after_compaction(stored, opbench):
    before = api.results(stored)
    assert len(before) == 9
    times = before[before["case_id"] == "9a63f1cbfd915b23"]["median_us"]
    assert list(times) == pytest.approx([5.500888, 4.213201, 4.340699])
    runs = api.runs(stored)[["run_id", "ok", "failed"]].to_numpy().tolist()
    assert runs == [[RUNS[0], 3, 0], [RUNS[1], 2, 1], [RUNS[2], 2, 1]]
    alerts = api.alerts(stored).sort_values("alert_id")
    assert alerts[["alert_id", "state", "kind"]].to_numpy().tolist() == [
        ["13e37473", "open", "slower"],
        ["a5dd6de4", "accepted", "failing"],
    ]
    verdicts = api.query("select verdict from comparisons order by 1", stored)["verdict"]
    assert list(verdicts) == ["candidate failed", "same", "slower", "slower"]

    files = {path: path.read_bytes() for path in stored.glob("results/*/*")}
    opbench("compact")
    assert {path: path.read_bytes() for path in stored.glob("results/*/*")} == files
    assert json.loads((stored / "opbench.json").read_text()) == {"format": 2}
    columns = ["run_id", "case_id", "median_us"]
    assert len(api.results(stored, columns=columns).merge(before[columns])) == 9
    assert api.results(stored).to_csv() == before.to_csv()


def test_its_runs_are_reported_and_drawn(stored, opbench, tmp_path):
    first_line = "Action needed: 1 new alert, 1 newly failing, 1 alert accepted\n"
    assert opbench("report", RUNS[1]).stdout.startswith(first_line)
    opbench("report", "--html", "site")
    assert "exp_M64_cpu" in next((tmp_path / "site").rglob("index.html")).read_text()
    rows = json.loads(opbench("history", "log_M64_cpu", "--format=json").stdout)
    assert [row["status"] for row in rows] == ["ok", "error", "error"]


def test_it_has_levels_and_a_diff(stored, opbench):
    slower = api.comparisons(stored, verdict="slower").iloc[0]
    levels = api.levels(stored, case_name=slower.case_name)
    assert list(levels.level) == pytest.approx([1, slower.ratio, slower.ratio], rel=0.1)
    assert opbench("diff", *RUNS[:2]).stdout.startswith("Paired: 1 slower")
    opbench("compact")
    assert api.levels(stored, case_name=slower.case_name).equals(levels)


def states(stored):
    return dict(api.alerts(stored)[["alert_id", "state"]].to_numpy().tolist())


def test_its_series_alerts_and_decisions_outlast_a_replay(stored, opbench):
    def series():
        return {s.series_id: (s.good, s.origin) for s in read_ledger(store, "nightly").all_series()}

    store = Store(str(stored))
    before = series()
    assert len(before) == 3 and states(stored) == STATES
    for path in sorted(stored.glob("tracks/*/*"))[1:]:
        path.write_bytes(b"torn")
    assert series() == before and states(stored) == STATES


def test_a_ledger_of_format_2_is_read_as_stored_and_not_rebuilt(tmp_path):
    stored = shutil.copytree(Path(__file__).parents[1] / "stores/format-2", tmp_path / "store")
    shutil.rmtree(stored / "results")
    store = Store(str(stored))
    ledger = read_ledger(store, *store.tracks())
    assert ledger.alerts and ledger.latest_series and not ledger.unreadable


def test_it_takes_a_new_run(stored, opbench, write_benchmark, tmp_path):
    suite = write_benchmark(
        tmp_path / "other.py",
        """
        class Other(op_bench.TorchBenchmarkBase):
            def init(self): pass
            def forward(self): pass
        op_bench.generate_pt_test(ONE, Other)
        """,
    )
    planned = opbench("stage", "plan", "--baseline=none", env={"OPBENCH_SUITE": str(suite)})
    [shard] = json.loads(planned.stdout)
    opbench("stage", "shard", shard["run_id"], 0, env={"OPBENCH_TIMING__PROCESSES": "1"})
    opbench("stage", "report", shard["run_id"])
    assert len(api.results(stored)) == 10
    assert len(list(stored.glob("announced/*/*"))) == 2
    assert states(stored) == STATES


def test_a_store_of_format_2_opens_whole(tmp_path, opbench):
    """Three runs: one in the index, one that was resumed, and one that was never reported."""
    stored = shutil.copytree(Path(__file__).parents[1] / "stores/format-2", tmp_path / "s")
    for _ in range(2):
        for frame in api.results(stored), api.results(stored, columns=["run_id"]):
            assert list(frame.groupby("run_id").size()) == [2, 2, 2]
        assert list(api.runs(stored)["ok"].fillna(0)) == [2, 2, 0]
        assert list(api.alerts(stored)["kind"]) == ["slower"]
        assert len(api.query("from comparisons", stored)) >= 2
        assert opbench("report", "--store=s").stdout.startswith("Too early to say")
        assert "Skipped" not in opbench("compact", "--store=s").stderr
