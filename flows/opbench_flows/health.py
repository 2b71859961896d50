"""Checks that the Prefect server has the deployment, pools and workers that the settings need."""

import time
from collections.abc import Iterator
from uuid import uuid4

import httpx
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings

from opbench_flows.heartbeats import last_heartbeat, send_heartbeat
from opbench_flows.runs import online_workers
from opbench_flows.server import require_server
from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.secrets import masked
from opbench_tasks.base.wording import count
from opbench_tasks.settings.model import Settings
from opbench_tasks.settings.parameters import with_parameters
from opbench_tasks.tools.doctor.checks import Check, CheckStatus, fail_unless

_ROUND_TRIP_S = 30
_DEPLOY = "opbench deploy with these settings"
_WORKER = "prefect worker start --pool {} --type process --limit 1 --install-policy never"


def check_server(settings: Settings) -> Iterator[Check]:
    if not get_current_settings().api.url:
        remedy = "for scheduled runs, set PREFECT_API_URL; opbench run needs none"
        yield Check("server", CheckStatus.WARNING, "no Prefect server is named", remedy)
        return
    try:
        require_server()
    except WorkError as error:
        remedy = "start the server, or correct PREFECT_API_URL and PREFECT_API_AUTH_STRING"
        yield Check("server", CheckStatus.FAILED, str(error), remedy)
        return
    yield Check("server", CheckStatus.OK, "it answers")
    yield _check_events()
    yield _check_deployment(settings)
    devices = [with_parameters(settings, name, {}).device for name in (None, *settings.schedules)]
    used = [
        n for n, p in settings.pools.items() if any(not d or {*d} & {*p.devices} for d in devices)
    ]
    pools = [settings.parent_pool, *used]
    workers = online_workers(pools)
    for pool in pools:
        if pool in workers:
            found = f"{count(workers[pool], 'worker')} online"
            remedy = _WORKER.format(pool)
            if pool != settings.parent_pool:
                remedy += " (or leave its devices out of `device`)"
            yield fail_unless(workers[pool], f"pool {pool}", found, remedy)
        else:
            yield Check(f"pool {pool}", CheckStatus.FAILED, "it does not exist", _DEPLOY)


def _check_events() -> Check:
    """Check that a heartbeat event can be sent to the server and read back.

    Without events, the parent flow would consider every shard dead.
    """
    remedy = "let POST /api/events through any proxy, and leave the server's event services on"
    run, deadline = uuid4(), time.monotonic() + _ROUND_TRIP_S
    with get_client(sync_client=True) as client:
        try:
            sent = send_heartbeat(client, run)
            while last_heartbeat(client, run) != sent:
                if time.monotonic() > deadline:
                    found = f"a heartbeat has not come back in {_ROUND_TRIP_S} s"
                    return Check("events", CheckStatus.FAILED, found, remedy)
                time.sleep(0.5)
        except httpx.HTTPError as error:
            return Check("events", CheckStatus.FAILED, masked(str(error)), remedy)
    return Check("events", CheckStatus.OK, "a heartbeat comes back")


def _check_deployment(settings: Settings) -> Check:
    with get_client(sync_client=True) as client:
        try:
            deployment = client.read_deployment_by_name("opbench/full")
        except ObjectNotFound:
            return Check("deployment", CheckStatus.FAILED, "opbench/full does not exist", _DEPLOY)
    active = [] if deployment.paused else [s for s in deployment.schedules if s.active]
    found = f"opbench/full has {len(active)} of {count(len(settings.schedules), 'schedule')} active"
    remedy = f"{_DEPLOY}, or resume what is paused in Prefect's UI"
    return fail_unless(len(active) >= len(settings.schedules), "deployment", found, remedy)
