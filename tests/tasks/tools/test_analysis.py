import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import pandas
import polars
import pyarrow.dataset
import pyarrow.parquet
import pytest
from matplotlib.image import imread

import opbench as api
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.store.compaction import compact
from opbench_tasks.store.files import LocalFiles
from opbench_tasks.store.gathering import gather
from opbench_tasks.store.schema import RESULTS
from opbench_tasks.trends.pairs import compact_pairs

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/history.md").read_text()
RECIPES = dict(re.findall(r"(?s)### (.*?)\n.*?```sql\n(.*?)```", PAGE.partition("## Recipes")[2]))
ADD = "add_M64_N64_K64_cpu"
H100_NIGHT = ROOT.parent / "shared/data/h100/night.parquet"


@pytest.fixture(scope="module")
def original_history(tmp_path_factory):
    return tmp_path_factory.mktemp("history") / "store"


@pytest.fixture
def history(track, original_history):
    """A copy of the five nights, which only the first test has to make."""
    if not original_history.exists():
        shutil.copytree(five_nights(track), original_history)
    shutil.copytree(original_history, track.store.location, dirs_exist_ok=True)
    return track.store.location


def five_nights(track):
    """They start on 30 January. `add` slows by half on the fourth."""
    times_us = [10, 10, 10, 15, 15]
    for add_us in times_us:
        run_id = track.night({ADD: add_us, "mm:1": 100, "=bad()": "error"}, finish=False)
        add, *_ = track.store.read_results(run_id)
        add |= {"op": "add", "process_sd_us": add_us / 10, "inputs": "2*float32[64,64,64]"}
        gpu = {"case_id": "gpu", "case_name": ADD.replace("cpu", "cuda"), "device": "cuda"}
        gpu |= {"timer": "graph", "median_us": 5, "launch_us": 7.5, "limit_percent": 30}
        gpu |= {"gb_per_s": 600}
        backward = {"case_id": "back", "direction": "backward", "median_us": 3 * add_us}
        half = {"case_id": "half", "case_name": f"{ADD}_dtypetorch.bfloat16"}
        half |= {"params": {"M": "8", "dtype": "torch.bfloat16"}, "inputs": "2*bfloat16[64,64,64]"}
        half |= {"median_us": add_us / 1.5, "process_sd_us": 0.1}
        track.store.write_results(run_id, 0, [add, add | gpu, add | backward, add | half])
        finish_run(track.settings, run_id, {})
    list(compact(track.store, compact_pairs))
    return track.store.location


@pytest.mark.parametrize(
    ("title", "first"),
    {
        "The slowest operators of the last run": {"op": "mm", "slowest_us": 100},
        "The biggest movers this month": {"case_name": ADD, "change_percent": 50},
        "What got slower, and since which build": {"ratio": 1.5, "first_bad": "4: torch 4"},
        "This month's times against the month before": {"change_percent": 50, "torch_version": "5"},
        "Backward over forward": {"case_name": ADD, "backward_over_forward": 3},
        "CPU against GPU": {"name": "add_M64_N64_K64", "gpu_speed_up": 2},
        "One dtype against another": {"name": ADD, "float32_us": 15, "bfloat16_speed_up": 1.5},
        "The kernels furthest from the limit": {"kernel_us": 5, "limit_percent": 30},
        "One operator across releases": {"case_name": ADD, "3": 10, "4": 15},
        "One case over time, free of the machine's noise": {"level": 1},
        "The noisiest cases": {"spread_percent": 20},
        "The cases that fail most": {"case_name": "=bad()", "runs": 5},
        "Where a night's time goes": {"op": "add", "seconds": 4},
    }.items(),
)
def test_the_recipes(history, title, first):
    row = api.query(RECIPES[title], history).iloc[0]
    assert len(RECIPES) == 13
    for name, value in first.items():
        assert row[name] == (value if isinstance(value, str) else pytest.approx(value, rel=0.03))


def test_a_void_run_changes_no_recipes_answer(track):
    def answers():
        return {title: api.query(sql, history).to_csv() for title, sql in RECIPES.items()}

    history = five_nights(track)
    expected = answers()
    report = track.night({ADD: 900, "mm:1": "error", "other": 1}, op="add", process_sd_us=800)
    track.decide("void", report.plan.run_id)
    assert answers() == expected


def test_the_biggest_movers_are_found_in_a_stores_first_month(track):
    for add_us in 10, 15:
        track.night({ADD: add_us, "mm:1": 100})
    movers = api.query(RECIPES["The biggest movers this month"], track.store.location)
    assert list(movers.case_name) == [ADD, "mm:1"]
    assert list(movers.change_percent) == pytest.approx([50, 0], abs=1)


@pytest.mark.skipif(not H100_NIGHT.exists(), reason="it needs the recorded night of an H100")
def test_dtypes_and_kernels_of_a_real_night(track):
    run_id = track.night({"a": 1}, finish=False)
    rows = pyarrow.parquet.read_table(H100_NIGHT).to_pylist()
    finish_run(track.settings, run_id, {})
    track.store.write_results(run_id, 1, [row | {"run_id": run_id} for row in rows])
    store = track.store.location
    counts = {"float32": 880, "int32": 26, "int64": 2, "bfloat16": 8, "float16": 8, "float64": 8}
    assert api.results(store)["dtype"].value_counts().to_dict() == counts
    pairs = api.query(RECIPES["One dtype against another"], store)
    names = [f"{op}_medium_{device}" for op in ("add", "sigmoid") for device in ("cpu", "cuda")]
    assert sorted(pairs["name"]) == sorted(2 * names)  # Each is there forward and backward.
    worst = api.query(RECIPES["The kernels furthest from the limit"], store).iloc[0]
    figures = worst.kernel_us, worst.launch_us, worst.limit_percent
    assert [*map(round, figures)] == [14, 53, 32]


@pytest.mark.parametrize("store", ["folder", "minio"], indirect=True)
def test_other_tools_read_the_results_as_the_docs_say(store, add_run, tool):
    for night in range(4):
        gather(store, store.read_plan(add_run(store, {"a": 1.0 + night, "b": "skipped"})))
        if night == 2:
            list(compact(store))
    calls = dict(re.findall(r"^\| (\w+) \| `(.*)` \|$", PAGE, re.MULTILINE))
    names = {"store": store.location, "pandas": pandas, "pyarrow": pyarrow}
    frames = [eval(calls[name], names) for name in ("pandas", "pyarrow")]
    # Polars keeps one client for a bucket's name, whichever server the next test has.
    code = (
        f"import sys, polars; store = sys.argv[1]; {calls['Polars']}.write_ipc(sys.stdout.buffer)"
    )
    frames.append(
        polars.read_ipc(subprocess.check_output([sys.executable, "-c", code, store.location]))
    )
    for frame in frames[0], frames[1].to_pandas(), frames[2].to_pandas():
        assert list(frame.columns) == [*RESULTS.names, "month"]
        assert frame.month.value_counts().to_dict() == {"2026-01": 4, "2026-02": 4}
        assert (frame.median_us.sum(), frame.threads.dtype) == (10, "int32")
        assert frame.started_at.min() == datetime(2026, 1, 30, tzinfo=UTC)

    host = os.environ.get("AWS_ENDPOINT_URL", "").removeprefix("http://")
    sql = f"""
        set autoinstall_known_extensions = false; load httpfs; set s3_endpoint = '{host}';
        set s3_use_ssl = false; set s3_url_style = 'path';
        select count(*), sum(median_us), typeof(min(started_at)), min(month)
        from ({calls["DuckDB"].format(store=store.location)}) where params['M'] = '8'"""
    duckdb = tool(ROOT / ".tools/duckdb/bin/duckdb", "DuckDB with httpfs")
    flags = ["-csv", "-noheader", "-unsigned"]  # conda-forge builds its own httpfs.
    found = subprocess.check_output([duckdb, *flags, "-c", sql], text=True)
    assert found == "8,10.0,TIMESTAMP WITH TIME ZONE,2026-01\n"


@pytest.mark.parametrize("store", ["folder", "minio"], indirect=True)
def test_the_api_filters_on_any_store(store, add_run):
    runs = [add_run(store, {"a:1": 1 + n, "b:1": 5, "c:1": "error"}) for n in range(4)]
    for run_id in runs[:2]:
        gather(store, store.read_plan(run_id))
    list(compact(store))
    found = api.results(store.location, op="a", since="2026-01-31", until=date(2026, 2, 1))
    assert (list(found.median_us), found.params[0]) == ([2, 3], {"M": "8"})
    found = api.results(store.location, run_id=runs[0], status=["ok"], columns=["op"])
    assert found.to_dict("list") == {"op": ["a", "b"]}
    assert list(api.results(store.location, track="other").columns) == [*RESULTS.names, "dtype"]
    assert api.query("select sum(median_us) us from results", store.location).us[0] == 30


def test_the_docs_python_runs(history, tmp_path, monkeypatch):
    (tmp_path / "opbench-store").symlink_to(history)
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], names := {})
    assert [len(names[name]) for name in ("add", "unfinished", "still_open")] == [20, 0, 1]
    assert len(api.results()) == 30


def test_what_got_slower_this_month_and_since_which_build(history, opbench):
    [_, line] = opbench("alerts", "--all", "--since=2026-02-01", "--store=.").stdout.splitlines()
    assert re.search(rf"2026-02-02 .* {ADD} forward: \+\d+% +3: torch 3 +4: torch 4", line)
    assert opbench("alerts", "--all", "--until=2026-02-01", "--store=.").stdout == "No alert.\n"
    assert [len(api.alerts(history, since=f"2026-02-0{day}")) for day in (2, 3)] == [1, 0]
    [row] = api.comparisons(history, verdict="slower", role="baseline").to_dict("records")
    assert (row["case_name"], row["torch_version"]) == (ADD, "4")


def test_runs_and_alerts(track):
    history = track.store.location
    for add_us in 10, 10, 10, 15, 15:
        track.night({ADD: add_us, "mm:1": 100})
    track.decide("void", track.store.run_ids()[0])
    track.night({"mm:1": 100, "lost": 1}, lost=["lost"])
    track.night({"mm:1": 100}, finish=False)
    runs = api.runs(history)
    assert list(runs.void) == [True] + [False] * 6
    assert list(runs.action_needed) == [False, False, False, True, False, True, None]
    assert list(runs.iloc[5][["planned", "ok", "failed", "lost"]]) == [2, 1, 0, 1]
    assert (len(api.runs(history, since="2026-02-04")), len(api.runs(history, track="x"))) == (2, 0)
    [alert] = api.alerts(history).to_dict("records")
    assert (alert["opened_at"].day, alert["cases"][0]["case_name"]) == (2, ADD)


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        ("copy results to 'out.csv'", "only reads"),
        ("select 1; create table t (a int)", "only reads"),
        ("create table t as pivot runs on track using sum(ok)", "only reads"),
        ("copy (pivot runs on track using sum(ok)) to 'out.csv'", "only reads|disabled"),
        ("install httpfs", "only reads"),
        ("set enable_external_access = true", "only reads"),
        ("from read_text('opbench.json')", "disabled"),
        ("from 'http://127.0.0.1:{port}/x.parquet'", "httpfs|disabled"),
        ("from result", "The tables are results, comparisons, calls, metrics, leads, runs"),
        ("select median from results", "median_us"),
        ("selct", "syntax error"),
    ],
)
def test_a_query_only_reads_the_tables(track, tmp_path, monkeypatch, free_port, sql, why):
    track.night({"a": 1})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(api.OpbenchError, match=why):
        api.query(sql.format(port=free_port()), tmp_path)


@pytest.mark.parametrize(
    ("options", "why"),
    [({"since": "24.12."}, "since must be a day"), ({"columns": ["median"]}, "nearest: median_us")],
)
def test_a_wrong_filter_is_explained(track, options, why):
    track.night({"a": 1})
    with pytest.raises(api.OpbenchError, match=why):
        api.results(track.store.location, **options)


def test_csv_is_safe_in_a_spreadsheet(history, opbench):
    sql = """select case_name as "=head", 'a;@b' as c, -1 as d, [1] as d from results order by 1"""
    done = opbench("query", sql, f"--store={history}", "--format=csv")
    assert list(csv.reader(io.StringIO(done.stdout)))[:2] == [
        ["'=head", "c", "d", "d_1"],
        ["'=bad()", "a;'@b", "-1", "[1]"],
    ]
    done = opbench("query", "from alerts, runs, results limit 1", "--store=.", "--format=json")
    assert json.loads(done.stdout)[0]["opened_at"] == "2026-02-02T00:00:00+00:00"


def test_history_plots_each_series(history, opbench, tmp_path):
    text = opbench("history", ADD, "--store=.", "--direction=forward", "--times").stdout
    assert text.startswith(f"{ADD} forward, track nightly, x\n\n15.0 µs ┤            •   •\n")
    assert "10.0 µs ┤•   •   •\n" in text and "2026-01-30  2026-02-03" in text
    rows = json.loads(opbench("history", ADD, "--store=.", "--png=a.png", "--format=json").stdout)
    assert [row["median_us"] for row in rows] == [10, 10, 10, 15, 15, 30, 30, 30, 45, 45]
    assert [row["build"] for row in rows[2:4]] == ["x: torch 3", "x: torch 4"]
    assert imread(tmp_path / "a.png").shape[:2] == (720, 1200)
    assert f"nearest: {ADD}" in opbench("history", ADD[:-1], "--store=.", status=2).stderr


@pytest.mark.parametrize("command", ["compact", "history a", "query select+1", "report"])
def test_a_store_of_a_newer_format_is_refused(opbench, tmp_path, command):
    (tmp_path / "opbench.json").write_text('{"format": 3}')
    assert "format 3" in opbench(*command.split(), "--store=.", status=2).stderr


def test_a_pivot_may_follow_a_comment(track):
    track.night({"a": 1})
    sql = "-- Größen\npivot (select track, ok from runs) on track using sum(ok)"
    assert list(api.query(sql, track.store.location)["nightly"]) == [1]


def test_a_query_streams_its_rows_and_refuses_beyond_its_memory(track, opbench):
    track.night({"a": 1})
    many, limit = "from range(5000)", {"OPBENCH_QUERY__MEMORY_LIMIT_MB": "100"}
    printed = opbench("query", many, "--store=.", "--format=json", env=limit).stdout
    assert printed == json.dumps([{"range": n} for n in range(5000)], indent=1) + "\n"
    assert opbench("query", f"{many} limit 0", "--store=.", "--format=json").stdout == "[]\n"
    assert opbench("query", many, "--store=.", "--format=csv").stdout.count("\n") == 5001
    done = opbench(
        "query", "select list(range) from range(1e8::int)", "--store=.", env=limit, status=2
    )
    assert "more than 100 MB (query.memory_limit_mb)" in done.stderr and done.stdout == ""
    assert "--format csv" in opbench("query", "from range(1000001)", "--store=.", status=2).stderr


@pytest.mark.parametrize(
    ("sql", "from_the_index"),
    [
        ("select op, count(*), 2 * max(median_us) from results group by op order by op", True),
        (
            "select r.op, verdict from results r join comparisons using (case_id) order by all",
            True,
        ),
        ("select max(duration_s) from results", False),
        ("select dtype, count(*) from results group by all order by all", False),
        ("select count(distinct results) from results", False),
        ("select count(*) from (select distinct * exclude (run_id) from results)", False),
        ("select op from results where columns('^(thr|dura)') > 0 order by op", False),
        ("select count(*) from (describe results)", False),
        ("from results order by run_id, case_id limit 1", False),
    ],
)
def test_a_query_takes_the_index_only_where_that_gives_the_same(
    history, monkeypatch, sql, from_the_index
):
    read, real = set(), LocalFiles.read
    monkeypatch.setattr(LocalFiles, "read", lambda files, key: read.add(key) or real(files, key))
    found = api.query(sql, history).to_csv()
    assert any(key.startswith("results/") for key in read) != from_the_index
    shutil.rmtree(f"{history}/index")
    assert api.query(sql, history).to_csv() == found
