"""Plans a run and records the plan."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from opbench_tasks.cases import Case
from opbench_tasks.errors import OpbenchError, WorkError
from opbench_tasks.measure.target import Target
from opbench_tasks.plan.discovery import discover
from opbench_tasks.plan.sharding import make_shards
from opbench_tasks.settings import Settings
from opbench_tasks.store.records import Plan, new_run_id
from opbench_tasks.store.store import Store
from opbench_tasks.targets.resolve import resolve

_RUNS_RECALLED = 20


def plan_run(settings: Settings) -> Plan:
    """Fails, before anything is timed, on a store that cannot be written or a wrong name."""
    paired = settings.baseline != "none"
    target = settings.target_named(settings.target)
    names = (settings.baseline if paired else None, settings.anchor)
    others = [settings.target_named(name) if name else None for name in names]
    store = Store(settings.store)
    store.open_for_writing()
    target = resolve(target)
    baseline, anchor = (other and _resolved_if_possible(other) for other in others)
    with settings.cache.ready(target) as ready:
        found = discover(settings.selection, ready, settings.timing, lambda: _recent_cases(store))
    started_at = datetime.now(UTC)
    plan = Plan(
        run_id=new_run_id(started_at),
        started_at=started_at,
        track=settings.track,
        selection=settings.selection,
        broken_files=found.broken_files,
        shards=make_shards(found.cases, settings.pools),
        target=target,
        baseline=baseline,
        anchor=anchor,
        paired=paired,
    )
    store.write_plan(plan)
    return plan


def _resolved_if_possible(baseline: Target) -> Target:
    """A baseline's index may be down. That costs its comparisons, and not the night."""
    try:
        return resolve(baseline)
    except WorkError as error:
        logging.getLogger("opbench").warning("%s", error)
        return baseline


def _recent_cases(store: Store) -> Iterator[Case]:
    """They lend their names to cases whose `init` or file has since broken."""
    for run_id in store.run_ids()[-_RUNS_RECALLED:]:
        with suppress(OpbenchError):  # The report names a damaged run.
            yield from store.read_plan(run_id).cases()
