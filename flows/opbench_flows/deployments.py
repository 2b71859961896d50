"""Creates the work pools, deployments and schedules, or brings them up to date."""

import contextlib
from datetime import UTC, datetime
from typing import Any, cast

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.schedules import Cron, Schedule
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from opbench_flows.bisection import bisect
from opbench_flows.cron import require_one_meaning
from opbench_flows.pipeline import full, shard
from opbench_flows.server import require_server
from opbench_flows.upkeep import compact, watch
from opbench_tasks.base.errors import UsageError
from opbench_tasks.pipeline.unattended import note_schedules
from opbench_tasks.settings.model import Settings
from opbench_tasks.settings.parameters import with_parameters
from opbench_tasks.settings.sources import for_workers
from opbench_tasks.store.store import Store

_OURS = "opbench-"  # The prefix of the slugs of the schedules that opbench manages.
_HOURLY = Cron("47 * * * *", slug=f"{_OURS}hourly")


def deploy(settings: Settings) -> dict[str, str]:
    """Deploy the flows with these settings, and return each deployment's pool."""
    for target in {settings.target, settings.baseline, settings.anchor} - {"none"}:
        settings.target_named(target)  # Report a bad target now, and not during the nightly run.
    if not get_current_settings().api.url:
        raise UsageError("set PREFECT_API_URL to a server; `prefect server start` starts one")
    require_server()
    nights = []
    for name, s in settings.schedules.items():
        with_parameters(settings, name, {})  # Report bad parameters now, too.
        require_one_meaning(name, s.cron)
        parameters = {"schedule": name}
        nights.append(Cron(s.cron, timezone=s.timezone, parameters=parameters, slug=_OURS + name))
    cron = settings.compact_cron
    if cron != "none":
        require_one_meaning("compact_cron", cron)
    merging = [] if cron == "none" else [Cron(cron, slug=f"{_OURS}compact")]
    store = Store(settings.store)
    store.open_for_writing()

    wanted: list[tuple[Flow[..., Any], str, str, list[Schedule]]] = [
        *((shard, pool, pool, []) for pool in settings.pools),
        *((bisect, pool, pool, []) for pool in settings.pools),
        (watch, "hourly", settings.parent_pool, [_HOURLY]),
        (compact, "scheduled", settings.parent_pool, merging),
        (full, "full", settings.parent_pool, nights),
    ]
    env = for_workers(settings) | {"PREFECT_LOGGING_EXTRA_LOGGERS": "opbench"}
    template = ProcessWorker.get_default_base_job_template()
    with get_client(sync_client=True) as client:
        for flow, name, pool, schedules in wanted:
            with contextlib.suppress(ObjectAlreadyExists):
                client.create_work_pool(
                    WorkPoolCreate(name=pool, type="process", base_job_template=template)
                )
            deployment = flow.to_deployment(
                name,
                work_pool_name=pool,
                schedules=[*schedules] or None,
                job_variables={"env": env},
                entrypoint_type=EntrypointType.MODULE_PATH,  # Workers need no checkout.
            )
            # Drop old schedules first: the update wakes the scheduler, which could queue a run for
            # one.
            with contextlib.suppress(ObjectNotFound):
                _drop_others(client, f"{flow.name}/{name}", schedules)
            cast(RunnerDeployment, deployment).apply()
    note_schedules(settings, store, datetime.now(UTC), forget_others=True)
    return {f"{flow.name}/{name}": pool for flow, name, pool, _ in reversed(wanted)}


def _drop_others(client: SyncPrefectClient, name: str, kept: list[Schedule]) -> None:
    """Delete the deployment's opbench schedules that are not in `kept`.

    Prefect does not delete a schedule merely because an update omits it.
    """
    deployment = client.read_deployment_by_name(name)
    for schedule in deployment.schedules:
        slug = schedule.slug or ""
        if slug.startswith(_OURS) and slug not in {own.slug for own in kept}:
            client.delete_deployment_schedule(deployment.id, schedule.id)
