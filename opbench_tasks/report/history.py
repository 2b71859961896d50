"""Finds in earlier runs what a run is to be compared with."""

from dataclasses import dataclass, field, fields

from opbench_tasks.cases import Case
from opbench_tasks.errors import OpbenchError
from opbench_tasks.report.judge import Result
from opbench_tasks.store.records import Plan
from opbench_tasks.store.store import Store

_RUNS_SEARCHED = 100  # Bounds the search for a case that is in fact new.


@dataclass
class History:
    before: dict[str, Result] = field(default_factory=dict)  # The last in each case's series.
    # What the last run with the same selection timed, or tried to.
    expected: list[Case] | None = None
    unreadable: list[str] = field(default_factory=list)


def read_results(store: Store, run_id: str) -> dict[str, Result]:
    rows = store.read_results(run_id, [column.name for column in fields(Result)])
    return {row["case_id"]: Result(**row) for row in rows}


def look_back(store: Store, plan: Plan, results: dict[str, Result]) -> History:
    """Each case meets its own last result, so a partial run in between hides nothing."""
    history = History()
    wanted = {case_id for case_id, result in results.items() if result.status != "skipped"}
    earlier_ids = [run_id for run_id in store.run_ids() if run_id < plan.run_id]
    for run_id in reversed(earlier_ids[-_RUNS_SEARCHED:]):
        if not wanted and history.expected is not None:
            break
        try:
            earlier = store.read_plan(run_id)
            is_twin = history.expected is None and earlier.selection == plan.selection
            overlaps = not wanted.isdisjoint(case.case_id for case in earlier.cases())
            if earlier.track != plan.track or not (is_twin or overlaps):
                continue
            found = {k: r for k, r in read_results(store, run_id).items() if r.status != "skipped"}
            if is_twin and store.read_outcome(run_id):  # An interrupted run sets no expectation.
                history.expected = [case for case in earlier.cases() if case.case_id in found]
        except OpbenchError as error:
            history.unreadable.append(str(error))
            continue
        for case_id in wanted & found.keys():
            if results[case_id].continues(found[case_id]):
                history.before[case_id] = found[case_id]
                wanted.remove(case_id)
    return history
