import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from opbench_tasks.store.store import Store
from opbench_tasks.track.listing import list_alerts

ROOT = Path(__file__).parents[2]
CONFIG = """
timing = {{ processes = 1, rounds = 5 }}
compare = {{ threshold_percent = 70, installation_bias_percent = 15 }}
explain.budget_minutes = 0
bisect.budget_minutes = 10
pools.opbench-cpu = {{ devices = "cpu", shards = 2 }}
pools.opbench-gpu.devices = "xpu"
targets.old = {{ python = "{python}", env.NAP = "0.002" }}
targets.new = {{ python = "{python}", env.NAP = "0.02" }}
suite = "suite.py"
"""
SUITE = """
class Work(op_bench.TorchBenchmarkBase):
    def init(self, device, op_func):
        self.op_func = op_func
    def forward(self):
        self.op_func()
ops = {"naps": lambda: time.sleep(float(os.environ["NAP"])), "fails": lambda: 1 / 0, "left": int}
ops = [{"op_name": name, "op_func": function} for name, function in ops.items()]
configs = op_bench.cross_product_configs(device=["cpu", "xpu"], tags=["short"])
op_bench.generate_pt_tests_from_op_list(ops, configs, Work)
"""


@pytest.mark.long
def test_the_dag_the_flow_and_a_direct_run_give_the_same_rows_summary_and_bisection(
    tool, old_torch, tmp_path, opbench, opbench_process, write_benchmark
):
    airflow = tool(ROOT / ".tools/airflow/bin/airflow", "Airflow")
    write_benchmark(tmp_path / "suite.py", SUITE)
    (tmp_path / "c.toml").write_text(CONFIG.format(python=old_torch))
    run = "run", "--config=c.toml", "--operators=naps,fails"
    opbench(*run, "--target=old", "--store=direct")
    for store in "dag", "flow":
        shutil.copytree(tmp_path / "direct", tmp_path / store)

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/opbench").symlink_to(Path(sys.executable).with_name("opbench"))
    env = os.environ | {
        "PATH": f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}",
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "infra/airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "OPBENCH_CONFIG": str(tmp_path / "c.toml"),
        "OPBENCH_STORE": str(tmp_path / "dag"),
    }
    conf = json.dumps({"operators": "naps,fails", "target": "new"})
    for command in ["db", "migrate"], ["dags", "test", "opbench", "--conf", conf]:
        done = subprocess.run(
            [airflow, *command], env=env, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stdout + done.stderr
    query = "select task_id, map_index, queue, state from task_instance where queue != 'default'"
    assert sorted(sqlite3.connect(tmp_path / "airflow.db").execute(query)) == [
        ("bisect_on_opbench-cpu", -1, "cpu", "success"),
        ("bisect_on_opbench-gpu", -1, "gpu", "success"),
        ("opbench-cpu", 0, "cpu", "success"),
        ("opbench-cpu", 1, "cpu", "success"),
        ("opbench-gpu", 0, "gpu", "success"),
    ]
    printed = [
        opbench_process(*run, "--target=new", "--store=flow", "--prefect").stdout,
        opbench(*run, "--target=new", "--store=direct").stdout,
    ]
    assert all("Bisected. The first bad build is new: " in text for text in printed)

    def found(name):
        store = Store(str(tmp_path / name))
        run_id, [alert] = store.latest_run(), list_alerts(store)
        columns = ["case_id", "case_name", "pool", "status", "error", "build_id", "testbed"]
        summary = (tmp_path / name / "runs" / run_id / "summary.md").read_text()
        for own in run_id, store.location, alert.alert_id:
            summary = summary.replace(own, "")
        rows = sorted(store.read_results(run_id, columns), key=str)
        answers = [(answer.last_good, answer.first_bad) for answer in alert.bisection]
        return rows, re.sub(r"[\d.,]+( µs|%)", "", summary), answers

    rows, summary, answers = found("dag")
    assert (rows, summary, answers) == found("flow") == found("direct")
    assert len(rows) == 4
    assert summary.startswith(
        "# Action needed: 1 new alert, some outputs not checked (no number to compare), "
        "1 still failing, 2 skipped\n"
    )
    assert [(good[:4], bad[:4]) for good, bad in answers] == [("old:", "new:")]
    assert list(tmp_path.glob("dag/index/*/*"))

    # A night whose post fails is still compacted, and still fails.
    shutil.rmtree(tmp_path / "dag/index")
    with (tmp_path / "c.toml").open("a") as config:
        config.write("post.team.kind = 'slack'\n")
    conf = json.dumps({"operators": "left", "device": "cpu", "target": "old", "baseline": "none"})
    command = [airflow, "dags", "test", "opbench", "--conf", conf]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode and "SLACK_WEBHOOK_URL is not set" in done.stdout + done.stderr
    assert list(tmp_path.glob("dag/index/*/*"))
