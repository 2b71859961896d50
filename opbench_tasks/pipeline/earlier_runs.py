"""Reads what planning needs from the last runs. Damaged runs are skipped, and reported later."""

from collections.abc import Iterator
from contextlib import suppress

from opbench_tasks.base.cases import BrokenFile, Case
from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import Plan
from opbench_tasks.store.store import Store

_RUNS_RECALLED = 20


def recent_cases(store: Store) -> Iterator[Case]:
    """Yield recent plans' cases, oldest first, so a case whose `init` now fails keeps its name."""
    return (case for plan in reversed([*_recent_plans(store)]) for case in _distinct(plan))


def cases_of_broken_files(settings: Settings, store: Store, files: list[BrokenFile]) -> list[Case]:
    """Return the cases that the files last had. They stay in the plan, so they fail and alert."""
    broken = {file.file for file in files}
    for plan in _recent_plans(store) if broken else ():
        if plan.shards and (plan.track, plan.selection) == (settings.track, settings.selection):
            return [case for case in _distinct(plan) if case.file in broken]
    return []


def recent_durations_s(store: Store) -> dict[str, float]:
    durations_s: dict[str, float] = {}
    for run_id in store.run_ids()[-_RUNS_RECALLED:]:
        with suppress(OpbenchError):
            outcome = store.read_outcome(run_id)
            durations_s |= outcome.durations_s if outcome else {}
    return durations_s


def _recent_plans(store: Store) -> Iterator[Plan]:
    """Yield the plans of the last runs, the newest first."""
    for run_id in reversed(store.run_ids()[-_RUNS_RECALLED:]):
        with suppress(OpbenchError):
            yield store.read_plan(run_id)


def _distinct(plan: Plan) -> list[Case]:
    return list({case.case_id: case for case in plan.cases()}.values())
