"""Queries and cancels flow runs, and queries workers, on the Prefect server."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State, Worker, WorkerStatus
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Cancelling

_PAGE = 200  # The most items that the server returns for one request.
_LIVE = {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING", "PAUSED", "CANCELLING"]}}
_TO_STOP_S = 12  # A cancelled parent flow has only 30 s in total before its worker kills it.
Item = TypeVar("Item")


def by_id(client: SyncPrefectClient, ids: Sequence[UUID]) -> dict[UUID, FlowRun]:
    found = []
    for start in range(0, len(ids), _PAGE):
        wanted = FlowRunFilter.model_validate({"id": {"any_": ids[start : start + _PAGE]}})
        found += client.read_flow_runs(flow_run_filter=wanted)
    return {run.id: run for run in found}


def states(client: SyncPrefectClient, ids: Sequence[UUID]) -> dict[UUID, State[Any]]:
    return {run.id: run.state for run in by_id(client, ids).values() if run.state}


def has_lost_its_worker(client: SyncPrefectClient, run: FlowRun) -> bool:
    """Return whether the worker that took the flow run is no longer online.

    This is also True if the run has no worker's name in its labels yet.
    """
    name = run.labels.get("prefect.worker.name")
    workers = _workers(client, run.work_pool_name or "")
    return not any(w.name == name and w.status == WorkerStatus.ONLINE for w in workers)


def stop(client: SyncPrefectClient, ids: Sequence[UUID], why: str) -> None:
    """Cancel the flow runs with these ids, and wait until they have ended.

    Their workers are asked to stop them. A run that has not stopped in time is marked as cancelled
    anyway.
    """
    deadline = time.monotonic() + _TO_STOP_S
    while live := {run: s for run, s in states(client, ids).items() if not s.is_final()}:
        for run, state in live.items():
            if state.is_scheduled() or time.monotonic() > deadline:
                client.set_flow_run_state(run, Cancelled(message=why), force=True)
            elif not state.is_cancelling():
                client.set_flow_run_state(run, Cancelling(message=why), force=True)
        time.sleep(0.5)


def stop_leftovers(run_id: str, why: str) -> None:
    """Cancel all the live flow runs of the opbench run `run_id`, except the current flow run.

    A parent flow run has that id as its name, and a shard has it as a tag.
    """
    with get_client(sync_client=True) as client:
        found = []
        for mark in {"name": {"any_": [run_id]}}, {"tags": {"all_": [run_id]}}:
            wanted = FlowRunFilter.model_validate({**mark, "state": _LIVE})
            found += _all_pages(
                partial(client.read_flow_runs, flow_run_filter=wanted, sort=FlowRunSort.ID_DESC)
            )
        stop(client, [run.id for run in found if str(run.id) != flow_run.id], why)


def online_workers(pools: Iterable[str]) -> dict[str, int]:
    """Count the online workers of each of these pools that exists."""
    counts = {}
    with get_client(sync_client=True) as client:
        for pool in pools:
            with suppress(ObjectNotFound):
                client.read_work_pool(pool)
                workers = _workers(client, pool)
                counts[pool] = sum(worker.status == WorkerStatus.ONLINE for worker in workers)
    return counts


def _workers(client: SyncPrefectClient, pool: str) -> list[Worker]:
    return _all_pages(partial(client.read_workers_for_work_pool, pool))


def _all_pages(read: Callable[..., list[Item]]) -> list[Item]:
    found = page = read(limit=_PAGE, offset=0)
    while len(page) == _PAGE:
        page = read(limit=_PAGE, offset=len(found))
        found = found + page
    return found
