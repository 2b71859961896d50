"""Finds in earlier runs which cases a run is expected to have."""

from collections.abc import Sequence

from opbench_tasks.cases import Case
from opbench_tasks.errors import OpbenchError
from opbench_tasks.store.records import Plan
from opbench_tasks.store.store import Store

_RUNS_SEARCHED = 100  # Bounds the search for a selection that is in fact new.


def expected_cases(
    store: Store, plan: Plan, earlier_runs: Sequence[str], unreadable: list[str]
) -> dict[tuple[str, str], Case]:
    """By pool and id: what the last finished run with the same selection timed, or tried to."""
    for run_id in reversed(earlier_runs[-_RUNS_SEARCHED:]):
        try:
            earlier = store.read_plan(run_id)
            if earlier.selection == plan.selection:
                rows = store.read_results(run_id, ["pool", "case_id", "status"])
                cases = {case.case_id: case for case in earlier.cases()}
                tried = [(r["pool"], r["case_id"]) for r in rows if r["status"] != "skipped"]
                return {key: cases[key[1]] for key in tried}
        except OpbenchError as error:
            unreadable.append(str(error))
    return {}
