import csv
import io
import json
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas
import psutil
import pytest

SUITE = """
class Work(op_bench.TorchBenchmarkBase):
    def init(self, device, op_func):
        self.op_func = op_func
    def forward(self):
        self.op_func()

second = os.environ.get("SECOND")
ops = {
    "=slows{0}": lambda: time.sleep(0.05 if second else 0.001),
    "breaks": (lambda: os._exit(9)) if second else int,
    "fresh" if second else "gone": int,
}
ops = [{"op_name": name, "op_func": function} for name, function in ops.items()]
configs = op_bench.cross_product_configs(device=["cpu", "xpu"], tags=["short"])
op_bench.generate_pt_tests_from_op_list(ops, configs, Work)
"""
HANGS = """
import ctypes, pathlib, subprocess
class Hangs(op_bench.TorchBenchmarkBase):
    def init(self):
        pass
    def forward(self):
        subprocess.Popen(["sleep", "600"])
        pathlib.Path("hanging").touch()
        ctypes.PyDLL(None).sleep(600)
op_bench.generate_pt_test(ONE, Hangs)
"""


def test_a_second_run_is_compared_with_the_first(opbench, tmp_path, write_benchmark):
    write_benchmark(tmp_path / "suite/work.py", SUITE)
    write_benchmark(tmp_path / "suite/broken.py", "1 / 0")
    first = opbench("run", "--suite", "suite")
    assert first.stdout.startswith("Action needed: 1 file failed to import, 3 new cases\n")
    assert "broken.py:4: ZeroDivisionError" in first.stdout
    assert first.stdout.count("no xpu device") == 1 and "Not measured" in first.stdout
    assert f"Parquet: {tmp_path}/opbench-store/results/" in first.stdout
    assert "starting probes" in first.stderr and ": 3/3 cases\n" in first.stderr

    second = opbench("run", "--suite", "suite", "--format", "json", env={"SECOND": "1"})
    rows = [row for row in json.loads(second.stdout) if row["device"] == "cpu"]
    assert {row["op"]: (row["status"], row["verdict"]) for row in rows} == {
        "=slows{0}": ("ok", "slower"),
        "breaks": ("crashed", "newly failing"),
        "fresh": ("ok", "new"),
        "gone": (None, "missing"),
    }
    assert len(pandas.read_parquet(tmp_path / "opbench-store/results")) == 12

    stored = tmp_path / "opbench-store/runs" / rows[0]["run_id"] / "summary.md"
    assert opbench("report", "--format", "markdown").stdout == stored.read_text()
    assert stored.read_text().startswith(
        "# Action needed: 1 new alert, 1 suspect slower, 1 newly failing"
    )
    sheet = csv.DictReader(io.StringIO(opbench("report", "--format", "csv").stdout))
    assert next(sheet)["op"] == "'=slows{0}"

    again = opbench("run", "--resume", rows[0]["run_id"], "--format", "json")
    assert again.stdout == second.stdout and "cases, about" not in again.stderr


@pytest.mark.parametrize(
    "sent",
    [
        signal.SIGINT,
        signal.SIGTERM,
        pytest.param(
            signal.SIGKILL, marks=pytest.mark.skipif(sys.platform != "linux", reason="Linux only")
        ),
    ],
)
def test_no_process_outlives_a_run(tmp_path, write_benchmark, wait_until, alive, sent):
    write_benchmark(tmp_path / "hangs.py", HANGS)
    with subprocess.Popen(
        [sys.executable, "-m", "opbench", "run", "--suite", "hangs.py"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts its background jobs with Ctrl-C ignored, and that is inherited.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        try:
            wait_until((tmp_path / "hanging").exists)
            family = psutil.Process(run.pid).children(recursive=True)
            assert len(family) >= 6  # The server, four probes and the sleep.
            run.send_signal(sent)
            assert "Traceback" not in run.communicate(timeout=50)[1]
        finally:
            run.kill()
    assert run.returncode == (-sent if sent == signal.SIGKILL else 130)
    wait_until(lambda: not any(alive(process.pid) for process in family), timeout_s=10)


def test_list_has_cuda_cases_without_a_gpu(opbench):
    listed = opbench("list", "--operators", "add", "--device", "cuda", "--format", "json")
    rows = json.loads(listed.stdout)
    assert len(rows) == 8
    assert rows[0]["case_name"] == "add_M64_N64_K64_cuda"
    assert rows[0]["params"] == {"M": "64", "N": "64", "K": "64", "device": "cuda"}
    assert opbench("list", "--operators", "unique", "--device", "cpu").stdout == (
        "op      device  direction  mode   tag    case_name\n"
        "unique  cpu     forward    eager  short  unique_M512_N512_cpu\n"
    )


def test_list_takes_the_built_in_suite_beside_a_file_and_names_its_slips(
    opbench, tmp_path, write_benchmark
):
    source = """
        class Mine(op_bench.TorchBenchmarkBase):
            def __init__(self, M): pass
        op_bench.generate_pt_test(op_bench.cross_product_configs(M=[1], tags=["own"]), Mine)
    """
    write_benchmark(tmp_path / "mine.py", source)
    assert "give --tag one of all, own" in opbench("list", "--suite=mine.py", status=2).stderr
    suites = "--suite=built-in", "--suite=mine.py"
    done = opbench("list", *suites, "--tag=all", "--operators=Mine,unique", "--format=json")
    assert {row["op"] for row in json.loads(done.stdout)} == {"Mine", "unique"}
    assert "a method named init, not __init__" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --tag lnog", "unknown tag 'lnog'; nearest: long"),
        ("run --resume yesterday", "unknown run 'yesterday'"),
        ("run --config c.toml", "unknown key 'tga'; nearest: tag"),
        ("run --config none.toml", "none.toml cannot be read"),
        ("list --operators sigmiod", "'sigmiod'; nearest: sigmoid"),
        ("list --format yaml", "'yaml' is not one of"),
        ("report", "holds no run"),
        ("alerts", "holds no finished run"),
        ("alerts void yesterday", "unknown run 'yesterday'"),
        ("compare current ./nowhere", "is not a program that can be run"),
        ("compare current current --threshold 0", "threshold_percent must be above 0"),
        ("compare current current --fail-on slow", "'slow'; nearest: slower"),
        ("deploy --target nighty", "unknown target 'nighty'"),
        ("deploy", "set PREFECT_API_URL"),
    ],
)
def test_bad_usage_exits_with_2(opbench, tmp_path, arguments, message):
    (tmp_path / "c.toml").write_text('tga = "long"')
    done = opbench(*arguments.split(), status=2)
    assert message in done.stderr
    assert done.stdout == ""


def test_doctor_finds_what_would_spoil_the_first_night(opbench, tmp_path):
    (tmp_path / "c.toml").write_text("operators = 'sigmiod'\npost.team.kind = 'slack'")
    done = opbench("doctor", "--config=c.toml", "--format=json", status=1)
    found = {row["check"]: f"{row['status']}: {row['found']}" for row in json.loads(done.stdout)}
    assert found["post team"].startswith("warning: env:SLACK_WEBHOOK_URL is not set")
    assert found["cases"].startswith("failed") and "nearest: sigmoid" in found["cases"]


def test_an_unwritable_store_is_found_before_any_benchmark_runs(opbench, tmp_path, write_benchmark):
    write_benchmark(tmp_path / "b.py", "open('imported', 'w')")
    done = opbench("run", "--suite", "b.py", "--store", "b.py/store", status=3)
    assert "b.py/store cannot be written" in done.stderr
    assert not (tmp_path / "imported").exists()


def test_a_server_that_does_not_answer_is_named(opbench, free_port):
    url = f"http://127.0.0.1:{free_port()}/api"
    assert url in opbench("deploy", status=3, env={"PREFECT_API_URL": url}).stderr


def test_help_imports_nothing_heavy(opbench):
    imports = opbench("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in modules
    assert not modules & {"torch", "prefect", "pandas", "pyarrow", "boto3", "pydantic", "scipy"}


def test_version_is_that_of_the_package(opbench):
    declared = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert opbench("--version").stdout == f"opbench {declared['project']['version']}\n"


def test_coverage_names_what_is_reached_within_an_operator_and_in_backward(opbench):
    done = opbench("list", "--coverage", "--operators=gelu,add_", "--format=json")
    rows = {row["aten"]: row for row in json.loads(done.stdout)}
    assert [rows[name]["ops"] for name in ("gelu_backward", "add", "mm")] == [
        ["gelu"],
        ["add_"],
        [],
    ]
    assert (rows["mm"]["core"], rows["mm"]["covered"], "add_" in rows) == (True, False, False)
    assert "computes nothing" in rows["sym_size"]["why_not"]
    assert (
        f"dispatch to {sum(row['covered'] for row in rows.values())} of {len(rows)}" in done.stderr
    )
