"""The flow `opbench-bisect`."""

from contextlib import suppress

import httpx
from prefect import flow
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound

from opbench_flows.context import PARENT_STAGES, current_stages
from opbench_probe.base.choices import split_names


@flow(name="opbench-bisect")
def bisect(alerts: str | list[str], budget_minutes: float | None = None) -> None:
    """Find each alert's first bad build, and start the watch flow to record it in the alert."""
    alert_ids = split_names(alerts) if isinstance(alerts, str) else alerts
    try:
        current_stages().bisect(alert_ids, budget_minutes)
    finally:
        if not PARENT_STAGES.get():
            # The watch also runs every hour, so a failure here only delays it.
            with suppress(ObjectNotFound, httpx.HTTPError):
                run_deployment("opbench-watch/hourly", timeout=0, as_subflow=False)
