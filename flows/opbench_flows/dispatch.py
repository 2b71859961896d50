"""Hands a run's shards to the work pools, and waits for them."""

import time
from typing import Any, cast

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.objects import FlowRun, WorkPoolStatus
from prefect.deployments import run_deployment
from prefect.states import Cancelled

from opbench_tasks.store.records import Plan

_POLL_S = 2
_NO_WORKER_GRACE_S = 30  # A worker that has only just been started needs this long to show up.


def run_on_pools(plan: Plan) -> tuple[dict[int, str], dict[int, str]]:
    """By shard number: why shards failed, and why others found no worker."""
    waiting = {}
    for shard in plan.shards:
        parameters: dict[str, Any] = {"run_id": plan.run_id, "number": shard.number}
        child = run_deployment(f"opbench-shard/{shard.pool}", parameters=parameters, timeout=0)
        waiting[shard.number] = cast(FlowRun, child).id

    failed, unserved = {}, {}
    served_at = dict.fromkeys(waiting, time.monotonic())
    with get_client(sync_client=True) as client:
        while waiting:
            time.sleep(_POLL_S)
            for number, child_id in list(waiting.items()):
                pool, state = plan.shards[number].pool, client.read_flow_run(child_id).state
                assert state is not None
                if state.is_final():
                    del waiting[number]
                    if not state.is_completed():
                        failed[number] = f"shard {number} ({pool}) {state.name}: {state.message}"
                elif not state.is_scheduled() or _has_worker(client, pool):
                    served_at[number] = time.monotonic()
                elif time.monotonic() - served_at[number] > _NO_WORKER_GRACE_S:
                    # Left queued, it would start some other day, with nobody to report on it.
                    unserved[number] = f"the pool {pool} has no worker"
                    client.set_flow_run_state(child_id, Cancelled(message=unserved[number]), True)
                    del waiting[number]
    return failed, unserved


def _has_worker(client: SyncPrefectClient, pool: str) -> bool:
    return client.read_work_pool(pool).status == WorkPoolStatus.READY
