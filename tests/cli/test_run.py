"""`opbench run`, with and without Prefect."""

import contextlib
import csv
import io
import json
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime

import pandas
import psutil
import pytest

from opbench_flows.server import asking_for_server
from opbench_tasks.base.errors import UsageError
from opbench_tasks.pipeline import publish
from opbench_tasks.pipeline.local_track import is_scheduled
from opbench_tasks.pipeline.unattended import note_schedules
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.store.store import Store
from tests.counted_run import counted_run

SUITE = """
class Work(op_bench.TorchBenchmarkBase):
    def init(self, device, op_func):
        self.op_func = op_func
        open(os.path.join(os.path.dirname(__file__), "timed"), "w").close()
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


LINUX_ONLY = pytest.mark.skipif(sys.platform != "linux", reason="Linux only")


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


def test_a_second_run_is_compared_with_the_first(opbench, tmp_path, write_benchmark, monkeypatch):
    monkeypatch.setenv("OPBENCH_TIMING__PROCESSES", "2")
    write_benchmark(tmp_path / "suite/work.py", SUITE)
    write_benchmark(tmp_path / "suite/broken.py", "1 / 0")
    first = opbench("run", "--suite", "suite")
    assert first.stdout.startswith(
        "Action needed: 1 file failed to import, 3 skipped, 3 new cases\n"
    )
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
    first_line = stored.read_text().partition("\n")[0]
    assert first_line.startswith("# Action needed: 1 suspect slower (`=slows{0}_cpu forward` +")
    assert (
        "the build is unchanged, so no earlier one can confirm it,"
        " and what has changed is the variable SECOND`), 1 new alert,"
    ) in first_line
    sheet = csv.DictReader(io.StringIO(opbench("report", "--format", "csv").stdout))
    assert next(sheet)["op"] == "'=slows{0}"

    (tmp_path / "suite/timed").unlink()
    again = opbench("run", "--resume", rows[0]["run_id"], "--format", "json")
    assert again.stdout == second.stdout and not (tmp_path / "suite/timed").exists()


@pytest.mark.parametrize(
    ("sent", "flags"),
    [
        (signal.SIGTERM, []),
        pytest.param(signal.SIGKILL, [], marks=LINUX_ONLY),
        pytest.param(signal.SIGINT, ["--prefect"], marks=pytest.mark.slow),
    ],
)
def test_no_process_outlives_a_run(tmp_path, write_benchmark, wait_until, alive, sent, flags):
    write_benchmark(tmp_path / "hangs.py", HANGS)
    with subprocess.Popen(
        [sys.executable, "-m", "opbench", "run", "--suite", "hangs.py", *flags],
        env=os.environ | {"OPBENCH_TIMING__PROCESSES": "1"},
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts its background jobs with Ctrl-C ignored, and that is inherited.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        try:
            wait_until((tmp_path / "hanging").exists, timeout_s=300)
            family = psutil.Process(run.pid).children(recursive=True)
            assert len(family) >= 2  # The probe and the sleep.
            assert any("uvicorn" in process.cmdline() for process in family) == bool(flags)
            run.send_signal(sent)
            assert "Traceback" not in run.communicate(timeout=50)[1]
        finally:
            run.kill()
    assert run.returncode == (-sent if sent == signal.SIGKILL else 130)
    wait_until(lambda: not any(alive(process.pid) for process in family), timeout_s=10)
    summaries = [path.read_text() for path in tmp_path.glob("opbench-store/runs/*/summary.md")]
    assert ["the run was cancelled" in text for text in summaries] == [True] * (
        sent != signal.SIGKILL
    )


def test_an_unwritable_store_is_found_before_any_benchmark_runs(opbench, tmp_path, write_benchmark):
    write_benchmark(tmp_path / "b.py", "open('imported', 'w')")
    done = opbench("run", "--suite", "b.py", "--store", "b.py/store", status=3)
    assert "b.py/store cannot be written" in done.stderr
    assert not (tmp_path / "imported").exists()


@pytest.fixture
def one_case(tmp_path, write_benchmark, monkeypatch):
    source = """
        class Idle(op_bench.TorchBenchmarkBase):
            def init(self, device): pass
            def forward(self): pass
        grid = op_bench.cross_product_configs(device=["cpu", "xpu"], tags=["short"])
        op_bench.generate_pt_test(grid, Idle)
    """
    monkeypatch.setenv("OPBENCH_SUITE", str(write_benchmark(tmp_path / "idle.py", source)))
    monkeypatch.setenv("OPBENCH_TIMING__PROCESSES", "1")


def test_with_no_server_a_run_needs_no_prefect_and_plans_and_reports_once(one_case, tmp_path):
    rows, counts = counted_run(tmp_path)
    assert [row["status"] for row in rows] == ["ok", "skipped"]
    # Forks of one interpreter plan, find that there is no XPU, and time.
    assert counts == {"interpreters": 1, "plans": 1, "reports": 1, "prefect": False}


@LINUX_ONLY
def test_a_temporary_server_dies_with_a_killed_run(one_case, tmp_path, wait_until, alive):
    def server():
        with contextlib.suppress(psutil.NoSuchProcess):
            return [p for p in psutil.Process(run.pid).children() if "uvicorn" in p.cmdline()]
        return None

    command = [sys.executable, "-m", "opbench", "run", "--prefect"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as run:
        try:
            assert run.stderr.readline() == b"Planning\n"
            [process] = wait_until(server)
        finally:
            run.kill()
    wait_until(lambda: not alive(process.pid), timeout_s=10)


def test_the_server_of_prefects_profile_is_used(opbench_process, one_case, tmp_path, free_port):
    url = f"http://127.0.0.1:{free_port()}/api"
    (tmp_path / "home").mkdir()
    profiles = f"active = 'team'\n[profiles.team]\nPREFECT_API_URL = '{url}'"
    (tmp_path / "home/profiles.toml").write_text(profiles)
    done = opbench_process("run", status=3, env={"PREFECT_HOME": str(tmp_path / "home")})
    assert f"the Prefect server at {url}" in done.stderr
    assert not (tmp_path / "opbench-store/runs").exists()


def test_an_empty_variable_overrules_prefect_toml_and_a_broken_file_is_named(tmp_path, monkeypatch):
    def has_server():
        with asking_for_server() as answer:
            return answer()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PREFECT_API_URL", "")
    (tmp_path / "prefect.toml").write_text("api.url = 'http://127.0.0.1:4200/api'")
    assert not has_server()
    (tmp_path / "prefect.toml").write_text("api.url = ")
    with pytest.raises(UsageError, match="Prefect's settings cannot be read"):
        has_server()


def test_a_run_by_hand_stays_off_a_scheduled_track(opbench, one_case, tmp_path, monkeypatch):
    def run(*flags):
        rows = json.loads(opbench("run", "--device=xpu", "--format=json", *flags).stdout)
        outcome = store.read_outcome(rows[0]["run_id"])
        return outcome.track, outcome.post_to, len(posted)

    store, posted = Store(str(tmp_path / "opbench-store")), []
    deployed = load_settings(schedules={"night": {"cron": "0 3 * * *"}})
    note_schedules(deployed, store, datetime.now(UTC))
    assert not is_scheduled(load_settings(store=store.location, track="another"))
    monkeypatch.setattr(publish, "post", lambda report, _: posted.append(report) or [])
    (tmp_path / "c.toml").write_text("post.hook = {kind = 'webhook', url = 'env:HOOK'}")
    assert run("--config=c.toml") == ("nightly-local", [], 0)
    assert store.finished_runs("nightly") == []
    assert run("--config=c.toml", "--track=nightly") == ("nightly", ["hook"], 1)
