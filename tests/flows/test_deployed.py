"""The deployed pipeline, on the stack that `make up` starts."""

import io
import json
import os
import re
import subprocess
import sys
from ipaddress import ip_address
from pathlib import Path

import boto3
import httpx
import pandas
import psutil
import pytest

STACK = Path(__file__).parents[2] / "infra/stack.py"


@pytest.fixture(scope="module")
def stack(minio, free_port, tmp_path_factory, alive):
    folder = tmp_path_factory.mktemp("stack")
    command = [sys.executable, STACK, "--folder", folder]
    ports = [f"--prefect-port={free_port()}", f"--s3-port={free_port()}"]
    path = f"{Path(minio).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run([*command, "up", *ports], check=True, env=os.environ | {"PATH": path})
    pids = [pid for pid, _ in json.loads((folder / "processes.json").read_text()).values()]
    try:
        yield Stack(folder, pids)
    finally:
        subprocess.run([*command, "down"], check=True)
    assert not any(map(alive, pids))


class Stack:
    def __init__(self, folder, pids):
        self.folder, self.pids = folder, pids
        self.env = dict(re.findall(r"export (\w+)=(.*)", (folder / "env").read_text()))
        self.s3 = boto3.client(
            "s3",
            endpoint_url=self.env["AWS_ENDPOINT_URL"],
            aws_access_key_id=self.env["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.env["AWS_SECRET_ACCESS_KEY"],
        )

    def shell(self, command):
        done = subprocess.run(
            f". ./env && {command}", shell=True, cwd=self.folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def query(self, kind, **body):
        reply = httpx.post(f"{self.env['PREFECT_API_URL']}/{kind}/filter", json=body)
        return reply.raise_for_status().json()

    def run(self, parameters, wait_until):
        """Starts opbench/full as a user would, and returns its flow run once that has ended."""
        created = self.shell(f"prefect deployment run opbench/full {parameters}")
        wanted = {"id": {"any_": [re.search(r"UUID: (\S+)", created)[1]]}}
        ended = wanted | {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
        return wait_until(lambda: self.query("flow_runs", flow_runs=ended), timeout_s=400)[0]

    def objects(self, prefix):
        listed = self.s3.list_objects_v2(Bucket="opbench", Prefix=prefix)["Contents"]
        keys = [entry["Key"] for entry in listed]
        return {key: self.s3.get_object(Bucket="opbench", Key=key)["Body"].read() for key in keys}


def test_a_deployed_run_fans_out_stores_and_publishes(stack, wait_until):
    assert "opbench/full runs on the pool opbench" in stack.shell("opbench deploy")  # Once more.
    parent = stack.run("--param tag=long --param operators=abs,log_,clamp", wait_until)
    assert parent["state_type"] == "COMPLETED", parent["state"]["message"]

    children = stack.query("flow_runs", flow_runs={"parent_flow_run_id": {"any_": [parent["id"]]}})
    assert {(run["work_pool_name"], run["state_type"]) for run in children} == {
        ("opbench-cpu", "COMPLETED"),
        ("opbench-gpu", "COMPLETED"),
        (None, "COMPLETED"),  # The report.
    }
    tasks = {f"{op} on cpu" for op in ("abs", "log_", "clamp")}
    wait_until(lambda: tasks <= {task["name"] for task in stack.query("task_runs")})

    files = stack.objects("store/results/")
    rows = pandas.concat(pandas.read_parquet(io.BytesIO(data)) for data in files.values())
    assert (len(files), len(rows), rows.case_id.nunique()) == (6, 48, 48)
    assert set(rows.tag) == {"long"}
    assert set(rows[rows.device == "cpu"].status) == {"ok"}
    assert set(rows[rows.device == "cuda"].status) in ({"skipped"}, {"ok"})

    [summary] = stack.objects(f"store/runs/{rows.run_id.iloc[0]}/summary.md").values()
    artifacts = stack.query("artifacts", artifacts={"key": {"any_": ["opbench-summary"]}})
    assert summary.decode() in [artifact["data"] for artifact in artifacts]
    assert stack.shell("opbench report --format markdown") == summary.decode()


def test_a_wrong_parameter_fails_the_run_with_the_nearest_name(stack, wait_until):
    parent = stack.run("--param tag=lnog", wait_until)
    assert parent["state_type"] == "FAILED"
    assert "nearest: long" in parent["state"]["message"]


def test_a_pool_without_a_worker_is_reported_and_nothing_stays_queued(stack, wait_until):
    (stack.folder / "idle.toml").write_text("pools.idle.devices = ['cpu', 'cuda']")
    store = "--store s3://opbench/idle"
    try:
        stack.shell(f"opbench deploy --config idle.toml {store}")
        parent = stack.run("--param operators=abs --param device=cpu", wait_until)
    finally:
        stack.shell("opbench deploy")
    assert parent["state_type"] == "COMPLETED"
    [child] = stack.query("flow_runs", work_pools={"name": {"any_": ["idle"]}})
    assert child["state_type"] == "CANCELLED"
    summary = stack.shell(f"opbench report {store}")
    assert summary.startswith("2 missing\n") and "the pool idle has no worker" in summary


def test_the_stack_listens_on_loopback_and_logs_no_secret(stack):
    processes = [psutil.Process(pid) for pid in stack.pids]
    connections = [connection for process in processes for connection in process.net_connections()]
    assert {ip_address(c.laddr.ip).is_loopback for c in connections if c.status == "LISTEN"} == {
        True
    }
    logs = "".join(log.read_text() for log in stack.folder.glob("*.log"))
    assert logs and stack.env["AWS_SECRET_ACCESS_KEY"] not in logs + str(stack.query("deployments"))
    assert (stack.folder / "env").stat().st_mode & 0o077 == 0
