import json
import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

from opbench_tasks.store.store import Store

ROOT = Path(__file__).parents[2]
CONFIG = """
timing = { processes = 1, rounds = 3 }
pools.opbench-cpu = { devices = "cpu", shards = 2 }
pools.opbench-gpu.devices = "xpu"
suite = "suite.py"
"""
SUITE = """
class Work(op_bench.TorchBenchmarkBase):
    def init(self, device, op_func):
        self.op_func = op_func
    def forward(self):
        self.op_func()
ops = {"works": int, "fails": lambda: 1 / 0, "left_out": int}
ops = [{"op_name": name, "op_func": function} for name, function in ops.items()]
configs = op_bench.cross_product_configs(device=["cpu", "xpu"], tags=["short"])
op_bench.generate_pt_tests_from_op_list(ops, configs, Work)
"""


def test_the_dag_gives_the_rows_and_the_summary_of_the_flow(
    tool, tmp_path, opbench, write_benchmark
):
    airflow = tool(ROOT / ".tools/airflow/bin/airflow", "Airflow")
    write_benchmark(tmp_path / "suite.py", SUITE)
    (tmp_path / "c.toml").write_text(CONFIG)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/opbench").symlink_to(Path(sys.executable).with_name("opbench"))
    env = os.environ | {
        "PATH": f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}",
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "infra/airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "OPBENCH_CONFIG": str(tmp_path / "c.toml"),
        "OPBENCH_STORE": str(tmp_path / "airflow"),
    }
    conf = json.dumps({"operators": "works,fails"})
    for command in ["db", "migrate"], ["dags", "test", "opbench", "--conf", conf]:
        done = subprocess.run(
            [airflow, *command], env=env, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stdout + done.stderr
    query = "select task_id, map_index, queue, state from task_instance where map_index >= 0"
    assert sorted(sqlite3.connect(tmp_path / "airflow.db").execute(query)) == [
        ("opbench-cpu", 0, "cpu", "success"),
        ("opbench-cpu", 1, "cpu", "success"),
        ("opbench-gpu", 0, "gpu", "success"),
    ]
    opbench("run", "--config", "c.toml", "--operators", "works,fails", "--store", "prefect")

    def found(name):
        store = Store(str(tmp_path / name))
        [run_id] = store.run_ids()
        columns = ["case_id", "case_name", "pool", "status", "error", "build_id", "testbed"]
        summary = (tmp_path / name / "runs" / run_id / "summary.md").read_text()
        summary = summary.replace(run_id, "").replace(store.location, "")
        rows = sorted(store.read_results(run_id, columns), key=str)
        return rows, re.sub(r"[\d.,]+ µs", "", summary)

    rows, summary = found("airflow")
    assert (rows, summary) == found("prefect")
    assert len(list(tmp_path.glob("airflow/results/*/*"))) == 1
    assert len(rows) == 4 and summary.startswith("# Action needed: 1 newly failing, 1 new case\n")
