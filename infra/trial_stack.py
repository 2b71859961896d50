"""Starts a private stack for a test or benchmark, and operates it as a user would."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import httpx
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from botocore.exceptions import ClientError

from infra import s3_server
from infra.s3.worker_key import grant_workers
from infra.services import Services
from infra.stack import login_of

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
_HTTP = httpx.Client(timeout=60)  # Creating a client costs more than a request, so it is reused.
Run = dict[str, Any]  # A flow run, as Prefect's API returns it.


class TrialStack(Services):
    _stores = frozenset({"store"})  # The stores that the workers' key may access.

    @property
    def env(self) -> dict[str, str]:
        return dict(re.findall(r"export (\w+)=(.*)", (self.folder / "env").read_text()))

    @property
    def s3(self) -> "S3Client":
        return s3_server.client(self.env)

    def shell(self, command: str) -> str:
        done = subprocess.run(
            f". ./env && {command}", shell=True, cwd=self.folder, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(
                f"{command} exited with {done.returncode}\n{done.stdout}{done.stderr}"
            )
        return done.stdout

    def let_workers_into(self, store: str) -> None:
        if store not in self._stores:
            self._stores |= {store}
            grant_workers(self.env, [f"s3://opbench/{name}" for name in self._stores], None)

    def deploy(self, config: str, store: str = "store") -> str:
        self.let_workers_into(store)
        (self.folder / "trial.toml").write_text(config)
        return self.shell(f"opbench deploy --config trial.toml --store s3://opbench/{store}")

    def api(self, path: str, **body: object) -> Any:
        url = f"{self.env['PREFECT_API_URL']}/{path}"
        for _ in range(30):  # Retry as Prefect's own client does: 503 means that SQLite is busy.
            if (reply := _HTTP.post(url, json=body, auth=login_of(self.env))).status_code != 503:
                break
            time.sleep(1)
        return reply.raise_for_status().json()

    def begin(self, deployment: str = "full", **parameters: object) -> str:
        """Start a deployment, by default opbench/full, and return the id of its flow run."""
        [found] = self.api("deployments/filter", deployments={"name": {"any_": [deployment]}})
        run = self.api(f"deployments/{found['id']}/create_flow_run", parameters=parameters)
        return str(run["id"])

    def run(self, flags: str = "", deployment: str = "opbench/full", timeout_s: float = 400) -> Run:
        """Run a deployment with Prefect's CLI, and return its flow run when it has ended."""
        created = self.shell(f"prefect deployment run {deployment} {flags}")
        return self.ended(re.findall(r"UUID: (\S+)", created)[0], timeout_s)

    def flow_run(self, id: str) -> Run:
        return dict(self.api("flow_runs/filter", flow_runs={"id": {"any_": [id]}})[0])

    def children(self, id: str) -> list[Run]:
        wanted = {"parent_flow_run_id": {"any_": [id]}}
        return list(self.api("flow_runs/filter", flow_runs=wanted, sort="EXPECTED_START_TIME_ASC"))

    def ended(self, id: str, timeout_s: float = 400) -> Run:
        deadline = time.monotonic() + timeout_s
        while time.monotonic() < deadline:
            with suppress(httpx.HTTPError):
                if (run := self.flow_run(id))["state_type"] in _ENDED:
                    return run
            time.sleep(1)
        raise TimeoutError(f"the flow run {id} has not ended after {timeout_s} s")

    def kill_runs(self, pool: str) -> None:
        """Kill the processes of a pool's flow runs, but not its worker or the runs' probes."""
        for process in self.running()[pool].children():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def heal(self) -> None:
        self.revive()
        self.wait_for("s3", lambda: s3_server.takes_files(self.env))
        health = f"{self.env['PREFECT_API_URL']}/health"
        self.wait_for("prefect", lambda: _HTTP.get(health).is_success)

    def objects(self, prefix: str) -> dict[str, bytes]:
        s3, bucket = self.s3, s3_server.BUCKET
        pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        keys = [entry["Key"] for page in pages for entry in page.get("Contents", [])]
        return {key: s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}

    def rows(self, run_id: str, store: str = "store") -> list[dict[str, Any]]:
        files = self.objects(f"{store}/results/month={run_id[:4]}-{run_id[4:6]}/{run_id}").values()
        return _rows_of(files)

    def rows_under_way(self, run_id: str, store: str = "store") -> list[dict[str, Any]]:
        """Return the rows that a run's shards have written but its report has not gathered."""
        with suppress(ClientError):  # A file was gathered between being listed and being read.
            return _rows_of(self.objects(f"{store}/incoming/{run_id}/results-").values())
        return []

    def record(self, run_id: str, name: str, store: str = "store") -> Any:
        """Return a run's stored JSON record, such as "plan" or "outcome", or None."""
        found = self.objects(f"{store}/runs/{run_id}/{name}.json").values()
        return next(map(json.loads, found), None)


def reaching(stack: TrialStack) -> AbstractContextManager[object]:
    """Point this process's Prefect client at the stack."""
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    named = PREFECT_API_URL, PREFECT_API_AUTH_STRING
    return temporary_settings({setting: stack.env[setting.name] for setting in named})


def _rows_of(files: Iterable[bytes]) -> list[dict[str, Any]]:
    return [row for data in files for row in pq.read_table(pa.BufferReader(data)).to_pylist()]


@contextmanager
def trial_stack(folder: Path, s3: str) -> Iterator[TrialStack]:
    """Start a stack as `make up` does, but on free ports and with separate locks and cache."""
    command = [sys.executable, "-m", "infra.stack", f"--folder={folder}"]
    prefect_port, s3_port = s3_server.free_ports(2)
    flags = [f"--s3={s3}", f"--prefect-port={prefect_port}", f"--s3-port={s3_port}"]
    own = {
        "PATH": f"{s3_server.TOOLS}{os.pathsep}{os.environ['PATH']}",
        "OPBENCH_CACHE__FOLDER": str(folder / "cache"),
        "OPBENCH_TIMING__LOCK_FOLDER": str(folder / "locks"),
    }
    with patch.dict(os.environ, own):  # Services that are restarted later need these variables too.
        try:
            subprocess.run([*command, "up", *flags], check=True)
            yield TrialStack(folder)
        finally:
            subprocess.run([*command, "down"], check=True)
