"""The real pipeline on a device of the tests' own, whose times are known."""

import json
import subprocess
import sys

import pytest

import opbench as api
from opbench_tasks.pipeline.finish import finish_run
from opbench_tasks.pipeline.plan import plan_run
from opbench_tasks.pipeline.shard import run_shard
from opbench_tasks.settings.sources import load_settings
from tests.conftest import ROOT

NPU = ROOT / "tests/npu"
SUITE = """
import os, torch, opbench, library

def case(name, call):
    def make(device):
        x, side = torch.rand(8, device=device), torch.npu.Stream()
        return lambda: call(x, side)
    make.__name__ = name
    opbench.benchmark(device="npu")(make)

def aside(x, side):
    with torch.npu.stream(side):
        return torch.ops.npu.work(x, 2e4, 0)

work = torch.ops.npu.work
case("long", lambda x, _: work(x, 3000, 200))
case("hidden", lambda x, _: work(x, 50, 400))
case("restored", lambda x, _: x.copy_(x + 1))
case("view", lambda x, _: x.view(2, 4))
case("waits", lambda x, _: work(x, 2e4, 0).sum().item())
case("aside", aside)
case("unseen", lambda x, side: side.launch(2e7))
case("fault", lambda x, _: x.index_select(0, torch.tensor([9]).to("npu")))
case("kernel", lambda x, _: work(x, 500 * library.SLOWER, 300))
case("launch", lambda x, _: work(x, 500, 2000 * library.SLOWER))
case("steady", lambda x, _: work(x, 500, 300))
"""


@pytest.fixture
def config(tmp_path):
    def write(has="events,sleep", more=""):
        (tmp_path / "suite.py").write_text(SUITE)
        (tmp_path / "library.py").write_text("SLOWER = 1")
        (tmp_path / "npu.toml").write_text(
            f"target = 'npu'\ntiming.processes = 2\n{more}\n[targets.npu]\nimports = 'late_npu'\n"
            f"env = {{ PYTHONPATH = '{NPU}', NPU_HAS = '{has}' }}"
        )
        return "--config=npu.toml"

    return write


def timed(opbench, tmp_path, flag, operators):
    opbench("run", flag, "--suite=suite.py", f"--operators={operators}")
    return {row.op: row for row in api.results(tmp_path / "opbench-store").itertuples()}


def test_kernels_and_launches_are_read_apart_and_a_fault_costs_one_case(opbench, tmp_path, config):
    rows = timed(opbench, tmp_path, config(), "long,hidden,restored,view,waits,aside,unseen,fault")
    fault = rows.pop("fault")
    assert fault.status == "error" and "device-side assert" in fault.error
    kernels_us = {"long": 3000, "hidden": 50, "restored": 4}
    for op, kernel_us in kernels_us.items():
        assert (rows[op].timer, rows[op].median_us) == (
            "events",
            pytest.approx(kernel_us, rel=0.05),
        )
    assert 400 < rows["hidden"].launch_us < 800
    for op in "waits", "aside", "unseen":
        assert rows[op].timer == "synchronize" and 20_000 < rows[op].median_us < 30_000
    assert rows["view"].timer == "launch"
    assert "Late NPU" in rows["long"].testbed and rows["long"].outputs == "float32[8]"


@pytest.mark.parametrize(("has", "timer"), [("events", "events"), ("", "synchronize")])
def test_a_plainer_device_is_timed_too(opbench, tmp_path, config, has, timer):
    flag = config(has)
    (tmp_path / "suite.py").write_text(
        SUITE.replace("3000, 200", "1e5, 0")
    )  # Waking takes a moment.
    [row] = timed(opbench, tmp_path, flag, "long").values()
    assert (row.timer, row.median_us) == (timer, pytest.approx(100_000, rel=0.05))


@pytest.mark.slow
@pytest.mark.long
def test_a_planted_5_percent_is_confirmed_and_its_alert_says_what_moved(opbench, tmp_path, config):
    more = "compare.launch_threshold_percent = 3"
    flags = config(more=more), "--suite=suite.py", "--operators=kernel,launch,steady"
    opbench("run", *flags)
    (tmp_path / "library.py").write_text("SLOWER = 1.05  # Slower.")
    said = opbench("run", *flags).stdout
    alerts = api.alerts(tmp_path / "opbench-store").set_index("title").alert_id
    titles = {title.partition("_")[0]: title for title in alerts.index}
    assert titles.keys() == {"kernel", "launch"}, said
    assert titles["kernel"].endswith(": +5.0% in kernel time")
    assert titles["launch"].endswith("in launch time")
    assert "What moved: kernel time is same (+0.0%), launch time is slower" in said
    script = opbench("alerts", "script", alerts[titles["kernel"]], flags[0]).stdout
    env = {"PYTHONPATH": str(NPU), "NPU_HAS": "events"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    assert float(printed.split()[0]) == pytest.approx(500, rel=0.05)  # It has the baseline's call.


@pytest.mark.slow
@pytest.mark.long
def test_the_built_in_suite_runs_on_it_here_and_on_a_pool(opbench, tmp_path, config):
    flag = config(more="operators = 'abs,mm'\ndevice = 'npu'")
    few = {"OPBENCH_TIMING__PROCESSES": "1", "OPBENCH_TIMING__ROUNDS": "3"}
    rows = json.loads(opbench("run", flag, "--format=json", env=few).stdout)
    untimed = {row["case_name"]: row["status"] for row in rows if row["status"] != "ok"}
    lacking = "medium_autocast", "compiled", "compiled_bfloat16", "compiled_float16"
    assert untimed == {f"mm_{name}_npu": "skipped" for name in lacking}  # It has no such kernels.
    assert {"mm_huge_npu", "mm_square_bfloat16_npu"} <= {row["case_name"] for row in rows}
    assert "imports" in opbench("list", "--device=npu", status=2).stderr

    # Only the pool's workers have the back end.
    own = load_settings(tmp_path / "npu.toml").targets["npu"].model_dump()
    pools = {"npus": {"devices": ["npu"], "targets": {"build": own}}}
    choice = {"operators": "abs", "target": "build", "targets": {"build": {}}, "device": "npu"}
    settings = load_settings(store=str(tmp_path / "pooled"), **choice)
    settings = settings.model_validate(settings.model_dump() | {"pools": pools})
    plan = plan_run(settings, workers={})
    run_shard(settings, plan.run_id, 0)
    findings = finish_run(settings, plan.run_id, {}).findings
    assert [(f.pool, f.device, f.status) for f in findings] == [("npus", "npu", "ok")] * 2
