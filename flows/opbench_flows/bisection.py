"""The flow `opbench-bisect`, and how a night starts it."""

import httpx
from prefect import flow
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound

from opbench_flows.blocks import read_block
from opbench_flows.context import LOCAL_SETTINGS, current_settings
from opbench_probe.choices import split_names
from opbench_probe.protocol import digest
from opbench_tasks.cause.alerts import bisect_alerts, new_alerts_by_pool
from opbench_tasks.errors import WorkError
from opbench_tasks.publish import publish


@flow(name="opbench-bisect")
def bisect(alerts: str | list[str], budget_minutes: float | None = None) -> None:
    """Find each alert's first bad build, and add it to the alert."""
    ids = split_names(alerts) if isinstance(alerts, str) else alerts
    reports, failures = bisect_alerts(current_settings(), ids, budget_minutes)
    if failures := failures + [why for found in reports for why in publish(found, read_block)]:
        raise WorkError("; ".join(failures))


def start_bisections(run_id: str) -> list[str]:
    """The night does not wait for them, unless it runs on one machine. Returns what has failed."""
    budget, failures = current_settings().bisect.budget_minutes, []
    for pool, alerts in new_alerts_by_pool(current_settings(), run_id).items() if budget else ():
        try:
            if LOCAL_SETTINGS.get():
                bisect(alerts, budget)
            else:
                parameters = {"alerts": alerts, "budget_minutes": budget}
                name, once = f"opbench-bisect/{pool}", f"{run_id}-{digest(alerts)}"
                run_deployment(
                    name, parameters=parameters, idempotency_key=once, timeout=0, as_subflow=False
                )
        except (WorkError, ObjectNotFound, httpx.HTTPError) as error:
            failures.append(f"bisecting on {pool} failed: {error or repr(error)}")
    return failures
