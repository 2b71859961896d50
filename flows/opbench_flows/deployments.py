"""Creates the work pools and deployments, or brings them up to date."""

import contextlib
from typing import Any, cast

from prefect import Flow
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import ObjectAlreadyExists
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType
from prefect.workers.process import ProcessWorker

from opbench_flows.pipeline import full, shard
from opbench_flows.server import require_server
from opbench_tasks.errors import UsageError
from opbench_tasks.settings import Settings
from opbench_tasks.store.store import Store


def deploy(settings: Settings) -> dict[str, str]:
    """Returns each deployment's pool. Workers get the settings from the deployment."""
    url = get_current_settings().api.url
    if not url:
        raise UsageError("set PREFECT_API_URL to the server to deploy to, or start one: make up")
    require_server()
    Store(settings.store).open_for_writing()
    wanted: list[tuple[Flow[..., Any], str, str]] = [(full, "full", settings.parent_pool)]
    wanted += [(shard, pool, pool) for pool in settings.pools]
    template = ProcessWorker.get_default_base_job_template()
    for flow, name, pool in wanted:
        with get_client(sync_client=True) as client, contextlib.suppress(ObjectAlreadyExists):
            client.create_work_pool(
                WorkPoolCreate(name=pool, type="process", base_job_template=template)
            )
        deployment = flow.to_deployment(
            name,
            work_pool_name=pool,
            job_variables={"env": settings.for_workers()},
            entrypoint_type=EntrypointType.MODULE_PATH,  # Workers need no checkout.
        )
        cast(RunnerDeployment, deployment).apply()
    return {f"{flow.name}/{name}": pool for flow, name, pool in wanted}
