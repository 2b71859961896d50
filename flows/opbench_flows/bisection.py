"""The flow `opbench-bisect`."""

from prefect import flow

from opbench_flows.context import current_stages
from opbench_probe.choices import split_names


@flow(name="opbench-bisect")
def bisect(alerts: str | list[str], budget_minutes: float | None = None) -> None:
    """Find each alert's first bad build, and add it to the alert."""
    alert_ids = split_names(alerts) if isinstance(alerts, str) else alerts
    current_stages().bisect(alert_ids, budget_minutes)
