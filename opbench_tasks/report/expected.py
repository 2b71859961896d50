"""The cases that a run should have, because the runs before it had them."""

from collections.abc import Sequence

from opbench_tasks.base.cases import Case
from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.base.verdicts import Status
from opbench_tasks.store.records import Plan
from opbench_tasks.store.store import Store
from opbench_tasks.track.series import is_expired

_RUNS_SEARCHED = 100  # Bounds the search for a selection that is in fact new.


def expected_cases(
    store: Store, plan: Plan, earlier_runs: Sequence[str], unreadable: list[str]
) -> dict[tuple[str, str], Case]:
    """Return, by pool and id, what each pool has tried to time since its last whole night.

    Only the runs with this selection count.
    """
    expected: dict[tuple[str, str], Case] = {}
    skipped: set[tuple[str, str]] = set()
    lacking: set[str] | None = None  # The pools for which no whole night has been found yet.
    for run_id in reversed(earlier_runs[-_RUNS_SEARCHED:]):
        if lacking is not None and (not lacking or is_expired(run_id, plan.run_id)):
            break
        try:
            earlier = store.read_plan(run_id)
            if earlier.selection != plan.selection:
                continue
            rows = store.read_results(run_id, ["pool", "case_id", "status"])
            finished = store.finished_shards(run_id)
            store.require_whole(run_id)
        except OpbenchError as error:
            unreadable.append(str(error))
            continue
        statuses = {(row["pool"], row["case_id"]): row["status"] for row in rows}
        shards = [shard for shard in earlier.shards if lacking is None or shard.pool in lacking]
        lacking = {
            s.pool for s in shards if s.number in earlier.scouts and s.number not in finished
        }
        for shard in shards:
            for key, case in (((shard.pool, case.case_id), case) for case in shard.cases()):
                if key not in statuses:
                    lacking.add(shard.pool)
                elif statuses[key] == Status.SKIPPED:
                    skipped.add(key)
                elif key not in skipped:
                    expected.setdefault(key, case)
    return expected
