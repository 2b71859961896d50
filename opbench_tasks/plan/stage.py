"""Plans a run and records the plan."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from opbench_tasks.cases import Case
from opbench_tasks.errors import OpbenchError
from opbench_tasks.plan.discovery import discover
from opbench_tasks.plan.sharding import make_shards
from opbench_tasks.settings import Settings
from opbench_tasks.store.records import Plan, new_run_id
from opbench_tasks.store.store import Store

_RUNS_RECALLED = 20


def plan_run(settings: Settings) -> Plan:
    """Fails, before anything is timed, on a store that cannot be written or a wrong name."""
    target = settings.resolve_target()
    store = Store(settings.store)
    store.open_for_writing()
    found = discover(settings.selection, target, settings.timing, lambda: _recent_cases(store))
    started_at = datetime.now(UTC)
    plan = Plan(
        run_id=new_run_id(started_at),
        started_at=started_at,
        track=settings.track,
        selection=settings.selection,
        broken_files=found.broken_files,
        shards=make_shards(found.cases, settings.pools),
    )
    store.write_plan(plan)
    return plan


def _recent_cases(store: Store) -> Iterator[Case]:
    """They lend their names to cases whose `init` or file has since broken."""
    for run_id in store.run_ids()[-_RUNS_RECALLED:]:
        with suppress(OpbenchError):  # The report names a damaged run.
            yield from store.read_plan(run_id).cases()
