"""The nightly run as an Airflow 3 DAG.

Each Airflow worker needs `opbench` on its PATH, from an environment of its own, and OPBENCH_CONFIG.
It needs an executor that has queues, such as CeleryExecutor: LocalExecutor runs every task on the
scheduler's machine.
"""

import json
import subprocess
from datetime import timedelta
from typing import Any

from airflow.sdk import DAG, Param, task

QUEUES = {"opbench-cpu": "cpu", "opbench-gpu": "gpu"}  # The Airflow queue for each pool.
# How many shards each queue's workers run at once. Any more would time out in the queue.
SLOTS = {"cpu": 1, "gpu": 1}
CHOICES = ("tag", "operators", "device", "mode", "target", "baseline", "track")
Shard = dict[str, Any]


def opbench(*arguments: str) -> str:
    done = subprocess.run(["opbench", *arguments], capture_output=True, text=True)
    print(done.stdout, done.stderr)
    done.check_returncode()
    return done.stdout


def plan(params: dict[str, str | None]) -> list[Shard]:
    flags = [f"--{name}={params[name]}" for name in CHOICES if params[name]]
    return list(json.loads(opbench("stage", "plan", *flags)))


def of_pool(shards: list[Shard], name: str) -> list[Shard]:
    return [shard for shard in shards if shard["pool"] == name]


def run_shard(shard: Shard) -> None:
    opbench("stage", "shard", shard["run_id"], str(shard["shard"]))


def report(shards: list[Shard]) -> str:
    return opbench("stage", "report", shards[0]["run_id"])


def bisect(shards: list[Shard], name: str) -> None:
    opbench("stage", "bisect", shards[0]["run_id"], f"--pool={name}")


def record() -> None:
    opbench("stage", "record")


def compact() -> None:
    opbench("compact")


def night_succeeded() -> None:
    print("Every stage has succeeded")


with DAG(
    "opbench",
    schedule="0 3 * * *",
    catchup=False,
    max_active_runs=1,
    max_active_tasks=sum(SLOTS.values()) + 4,  # So that no pool holds up another.
    params={name: Param(None, type=["null", "string"]) for name in CHOICES},
) as dag:
    shards = task(plan)()
    summary = task(report, trigger_rule="all_done")(shards)
    recorded = task(record, trigger_rule="all_done")()
    summary >> task(compact, trigger_rule="all_done")()
    # A DAG run takes its state from its last tasks, and the two above succeed even after a failure.
    # This task makes a failure count.
    summary >> (succeeded := task(night_succeeded)())
    for pool, queue in QUEUES.items():
        own = task(of_pool, task_id=f"shards_of_{pool}")(shards, pool)
        again: dict[str, Any] = {"retries": 2, "retry_delay": timedelta(seconds=30)}
        again["max_active_tis_per_dag"] = SLOTS[queue]
        task(run_shard, task_id=pool, queue=queue, **again).expand(shard=own) >> summary
        # Bisect even if posting failed, and on the pool's own workers, since only they can time its
        # alerts again.
        anyway = {"task_id": f"bisect_on_{pool}", "queue": queue, "trigger_rule": "all_done"}
        summary >> (bisected := task(bisect, **anyway)(shards, pool)) >> recorded
        bisected >> succeeded
