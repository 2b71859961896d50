"""Finds the cases that a run should have timed, by its plan or by earlier runs, and did not."""

from collections.abc import Mapping, Sequence

from opbench_tasks.base.cases import Case
from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.report.findings import Finding
from opbench_tasks.store.records import Plan
from opbench_tasks.store.store import Store
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import PoolRun
from opbench_tasks.track.series import is_expired

_RUNS_SEARCHED = 100  # This ends the search if no earlier run had the same selection.


def missing_cases(
    store: Store,
    plan: Plan,
    pool_runs: list[PoolRun],
    shard_problems: Mapping[int, str],
    ledger: Ledger,
    unreadable: list[str],
) -> dict[tuple[str, str], Finding]:
    """Return a finding for each missing case, by pool and case id.

    The reason why an earlier run cannot be read is added to `unreadable`.
    """
    expected = _expected_cases(store, plan, ledger.runs, unreadable)
    results = {(own.pool, key): one for own in pool_runs for key, one in own.results.items()}
    recent = {
        (s.pool, s.case_id) for s in ledger.all_series() if not is_expired(s.run_id, plan.run_id)
    }
    missing, planned = {}, set()

    def add(pool: str, case: Case, why: str | None) -> None:
        finding = Finding(**case.labels(), pool=pool, verdict=Verdict.MISSING, reason=why)
        missing[pool, case.case_id] = finding

    for shard in plan.shards:
        for case in shard.cases():
            planned.add(key := (shard.pool, case.case_id))
            # A GPU that has gone, or is in use, must still be reported after the first night.
            was_timed = key in expected or (case.device != "cpu" and key in recent)
            if key not in results:
                why = shard_problems.get(shard.number, "its shard has not stored it")
                add(shard.pool, case, why)
            elif results[key].status == Status.SKIPPED and was_timed:
                add(shard.pool, case, results[key].error)
    anywhere, broken = {case_id for _, case_id in planned}, {f.file for f in plan.broken_files}
    scouts = {plan.shards[number].pool: shard_problems.get(number) for number in plan.scouts}
    for (pool, case_id), case in expected.items():
        # A case may move to another pool, unless this pool's own workers declared it.
        is_own = pool in scouts and case.device != "cpu" and (pool, case_id) not in planned
        if case_id not in anywhere or is_own:
            why = "its file failed to import" if case.file in broken else "no longer in the suite"
            add(pool, case, scouts.get(pool) or why)
    return missing


def _expected_cases(
    store: Store, plan: Plan, earlier_runs: Sequence[str], unreadable: list[str]
) -> dict[tuple[str, str], Case]:
    """Return, by pool and id, the cases that each pool has tried from its last complete run on.

    Only the runs with the same selection of cases count.
    """
    expected: dict[tuple[str, str], Case] = {}
    skipped: set[tuple[str, str]] = set()
    unfinished: set[str] | None = None  # The pools for which no complete run is found yet.
    for run_id in reversed(earlier_runs[-_RUNS_SEARCHED:]):
        if unfinished is not None and (not unfinished or is_expired(run_id, plan.run_id)):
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
        shards = [
            shard for shard in earlier.shards if unfinished is None or shard.pool in unfinished
        ]
        unfinished = {
            s.pool for s in shards if s.number in earlier.scouts and s.number not in finished
        }
        for shard in shards:
            for key, case in (((shard.pool, case.case_id), case) for case in shard.cases()):
                if key not in statuses:
                    unfinished.add(shard.pool)
                elif statuses[key] == Status.SKIPPED:
                    skipped.add(key)
                elif key not in skipped:
                    expected.setdefault(key, case)
    return expected
