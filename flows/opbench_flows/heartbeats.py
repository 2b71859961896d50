"""Sends and reads shards' heartbeats over HTTP.

Prefect's own heartbeats use a websocket, which a proxy may block.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from uuid import UUID, uuid4

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.events.filters import EventFilter

HEARTBEAT_S = 15
_EVENT = "opbench.shard.heartbeat"


@contextmanager
def beating(run: UUID) -> Iterator[None]:
    ended = threading.Event()

    def beat() -> None:
        with get_client(sync_client=True) as client:
            while not ended.is_set():
                with suppress(httpx.HTTPError):
                    send_heartbeat(client, run)
                ended.wait(HEARTBEAT_S)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def send_heartbeat(client: SyncPrefectClient, run: UUID) -> UUID:
    event = {
        "id": str(sent := uuid4()),
        "event": _EVENT,
        "occurred": datetime.now(UTC).isoformat(),
        "resource": {"prefect.resource.id": f"prefect.flow-run.{run}"},
    }
    client.request("POST", "/events", json=[event]).raise_for_status()
    return sent


def last_heartbeat(client: SyncPrefectClient, run: UUID) -> UUID | None:
    wanted = {
        "event": {"name": [_EVENT]},
        "resource": {"id": [f"prefect.flow-run.{run}"]},
        "occurred": {"until": datetime.now(UTC) + timedelta(days=1)},
        "order": "DESC",
    }
    events = client.read_events(EventFilter.model_validate(wanted), limit=1).events
    return events[0].id if events else None
