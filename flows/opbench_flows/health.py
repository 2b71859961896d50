"""Whether the Prefect server has what the settings need."""

from collections.abc import Iterator

from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings

from opbench_flows.runs import online_workers
from opbench_flows.server import require_server
from opbench_tasks.doctor.checks import Check, judged
from opbench_tasks.errors import WorkError
from opbench_tasks.plan.choices import chosen
from opbench_tasks.settings.model import Settings
from opbench_tasks.wording import count

_DEPLOY = "opbench deploy with these settings"
_WORKER = "prefect worker start --pool {} --type process --limit 1 --install-policy never"


def check_server(settings: Settings) -> Iterator[Check]:
    if not get_current_settings().api.url:
        remedy = "for scheduled runs, set PREFECT_API_URL; opbench run needs none"
        yield Check("server", "warning", "no Prefect server is named", remedy)
        return
    try:
        require_server()
    except WorkError as error:
        remedy = "start it, or mend PREFECT_API_URL and PREFECT_API_AUTH_STRING"
        yield Check("server", "failed", str(error), remedy)
        return
    yield Check("server", "ok", "it answers")
    yield _check_deployment(settings)
    devices = [chosen(settings, name, {}).device for name in (None, *settings.schedules)]
    used = [
        n for n, p in settings.pools.items() if any(not d or {*d} & {*p.devices} for d in devices)
    ]
    pools = [settings.parent_pool, *used]
    workers = online_workers(pools)
    for pool in pools:
        if pool in workers:
            found = f"{count(workers[pool], 'worker')} online"
            spared = (
                "" if pool == settings.parent_pool else " (or leave its devices out of `device`)"
            )
            yield judged(f"pool {pool}", workers[pool], found, _WORKER.format(pool) + spared)
        else:
            yield Check(f"pool {pool}", "failed", "it does not exist", _DEPLOY)


def _check_deployment(settings: Settings) -> Check:
    with get_client(sync_client=True) as client:
        try:
            deployment = client.read_deployment_by_name("opbench/full")
        except ObjectNotFound:
            return Check("deployment", "failed", "opbench/full does not exist", _DEPLOY)
    active = [] if deployment.paused else [s for s in deployment.schedules if s.active]
    found = f"opbench/full has {len(active)} of {count(len(settings.schedules), 'schedule')} active"
    remedy = f"{_DEPLOY}, or resume what is paused in Prefect's UI"
    return judged("deployment", len(active) >= len(settings.schedules), found, remedy)
