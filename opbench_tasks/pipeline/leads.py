"""Looks for the causes of a shard's newly confirmed changes, while both builds are open."""

import logging
from dataclasses import replace
from datetime import UTC, datetime

from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.cause.inquiry import Inquiry, inquire
from opbench_tasks.measure.target import Target
from opbench_tasks.settings.model import Settings
from opbench_tasks.track.alerts import AlertKind, kind_of
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import PoolRun

_log = logging.getLogger("opbench")


def add_leads(
    settings: Settings, pool_run: PoolRun, ledger: Ledger, baseline_key: str, sides: list[Target]
) -> bool:
    """Explain each operator's largest change against that baseline. Return whether it tried."""
    memberships = ledger.unrecovered_members()
    largest = dict[tuple[str, str, AlertKind], Inquiry]()
    made = pool_run.comparisons
    rows = [own[baseline_key].row for own in made.values() if baseline_key in own]
    for row in sorted(rows, key=lambda row: -(row.ratio or 1)):
        result, kind = pool_run.results[row.case_id], kind_of(row)
        alerted = [m for a, m in memberships.get(row.case_id, ()) if a.kind_for(m) == kind]
        if kind and not any((m.place, m.good) == (result.place, baseline_key) for m in alerted):
            largest.setdefault((row.op, row.device, kind), Inquiry(result.case, row))
    stored = ((inquiry, made[inquiry.case.case_id][baseline_key]) for inquiry in largest.values())
    due = [inquiry for inquiry, one in stored if not (one.script or one.explanation)]
    budget_s = 60 * settings.explain.budget_minutes
    if pool_run.plan.stop_at:  # The other baselines must still get their turn.
        left_s = (pool_run.plan.stop_at - datetime.now(UTC)).total_seconds()
        budget_s = min(budget_s, left_s / 4 - 30)
    if not due or budget_s <= 0:
        return False
    _log.info("Explaining the changes")
    try:
        inquire(due, sides, settings.timing, budget_s=budget_s)
    except OpbenchError as error:  # The run goes on without the explanations.
        _log.warning("%s", error)
    for inquiry in due:
        own = made[inquiry.case.case_id]
        lines = inquiry.leads() or None
        own[baseline_key] = replace(own[baseline_key], explanation=lines, script=inquiry.script)
    return True
