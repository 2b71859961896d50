"""What opbench asks the Prefect server about flow runs and workers."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import State, WorkerStatus
from prefect.events.filters import EventFilter
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Cancelling

_PAGE = 200  # The most that the server returns.
_LIVE = {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING", "PAUSED", "CANCELLING"]}}
_TO_STOP_S = 12  # A cancelled parent has 30 s in all, before its worker kills it.


def states(client: SyncPrefectClient, ids: Sequence[UUID]) -> dict[UUID, State[Any]]:
    found = []
    for start in range(0, len(ids), _PAGE):
        wanted = FlowRunFilter.model_validate({"id": {"any_": ids[start : start + _PAGE]}})
        found += client.read_flow_runs(flow_run_filter=wanted)
    return {run.id: run.state for run in found if run.state}


def last_heartbeat(client: SyncPrefectClient, run: UUID) -> UUID | None:
    wanted = {
        "event": {"name": ["prefect.flow-run.heartbeat"]},
        "resource": {"id": [f"prefect.flow-run.{run}"]},
        "occurred": {"until": datetime.now(UTC) + timedelta(days=1)},
        "order": "DESC",
    }
    events = client.read_events(EventFilter.model_validate(wanted), limit=1).events
    return events[0].id if events else None


def stop(client: SyncPrefectClient, ids: Sequence[UUID], why: str) -> None:
    """Have their workers end them. Those that no worker answers for are ended all the same."""
    deadline = time.monotonic() + _TO_STOP_S
    while live := {run: s for run, s in states(client, ids).items() if not s.is_final()}:
        for run, state in live.items():
            if state.is_scheduled() or time.monotonic() > deadline:
                client.set_flow_run_state(run, Cancelled(message=why), force=True)
            elif not state.is_cancelling():
                client.set_flow_run_state(run, Cancelling(message=why), force=True)
        time.sleep(0.5)


def stop_leftovers(run_id: str, why: str) -> None:
    """Stop a run's other flow runs. A parent has its id for a name, and a shard for a tag."""
    with get_client(sync_client=True) as client:
        found = []
        for mark in {"name": {"any_": [run_id]}}, {"tags": {"all_": [run_id]}}:
            wanted = FlowRunFilter.model_validate({**mark, "state": _LIVE})
            found += client.read_flow_runs(flow_run_filter=wanted)
        stop(client, [run.id for run in found if str(run.id) != flow_run.id], why)


def online_workers(pools: Iterable[str]) -> dict[str, int]:
    """Count the online workers of each of these pools that exists."""
    counts = {}
    with get_client(sync_client=True) as client:
        for pool in pools:
            with suppress(ObjectNotFound):
                client.read_work_pool(pool)
                workers = client.read_workers_for_work_pool(pool)
                counts[pool] = sum(worker.status == WorkerStatus.ONLINE for worker in workers)
    return counts
