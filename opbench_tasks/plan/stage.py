"""Plans a run and records the plan."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from opbench_tasks.cases import Case
from opbench_tasks.errors import OpbenchError, WorkError
from opbench_tasks.measure.target import Target
from opbench_tasks.plan.discovery import Discovery, discover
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
    cases = found.cases + _cases_of_broken_files(settings, store, found)
    started_at = datetime.now(UTC)
    plan = Plan(
        run_id=new_run_id(started_at),
        started_at=started_at,
        track=settings.track,
        selection=settings.selection,
        broken_files=found.broken_files,
        shards=make_shards(cases, settings.pools),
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
    for plan in reversed([*_recent_plans(store)]):
        yield from {case.case_id: case for case in plan.cases()}.values()


def _cases_of_broken_files(settings: Settings, store: Store, found: Discovery) -> list[Case]:
    """They stay in the plan, so that they fail, and raise an alert, as any other case would."""
    broken = {file.file for file in found.broken_files}
    for plan in _recent_plans(store) if broken else ():
        if plan.shards and (plan.track, plan.selection) == (settings.track, settings.selection):
            return [*{case.case_id: case for case in plan.cases() if case.file in broken}.values()]
    return []


def _recent_plans(store: Store) -> Iterator[Plan]:
    """The newest first."""
    for run_id in reversed(store.run_ids()[-_RUNS_RECALLED:]):
        with suppress(OpbenchError):  # The report names a damaged run.
            yield store.read_plan(run_id)
