"""Ends a run with its report and its outcome."""

import logging
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from opbench_tasks.base.deadline import until
from opbench_tasks.base.errors import DamagedFile, OpbenchError
from opbench_tasks.pipeline.plan import empty_plan
from opbench_tasks.report.assembly import build_report
from opbench_tasks.report.findings import RunReport
from opbench_tasks.report.judged_run import judge_run
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.gathering import gather, gather_if_possible
from opbench_tasks.store.records import Outcome, Plan, duration_key, run_time
from opbench_tasks.store.store import Store
from opbench_tasks.summary.headline import headline_of
from opbench_tasks.summary.render import as_markdown
from opbench_tasks.summary.run import summarise
from opbench_tasks.track.deciding import record_bisections
from opbench_tasks.track.pool_run import PoolRun, read_pool_runs
from opbench_tasks.track.snapshots import (
    add_run,
    carry_forward,
    read_ledger,
    write_announcements,
    write_ledger,
)
from opbench_tasks.track.suspects import write_suspects
from opbench_tasks.trends.pairs import counted_runs, store_pairs
from opbench_tasks.trends.recent import recent_runs

_PATIENCE = timedelta(minutes=10)  # How long to wait for the store. A late report beats none.


def finish_run(
    settings: Settings, run_id: str, shard_problems: Mapping[int, str], restarts: Sequence[str] = ()
) -> RunReport:
    """Report on a run, and write its outcome, its summary and its track's new state.

    A shard's problem is ignored if the store says that the shard did finish.
    """
    with until(datetime.now(UTC) + _PATIENCE):
        store = Store(settings.store, patient=True)
        try:
            plan, finished = store.read_plan(run_id), store.finished_shards(run_id)
        except DamagedFile as error:
            empty = empty_plan(settings, run_time(run_id)).model_copy(update={"run_id": run_id})
            return record_failure(settings, empty, str(error))
        if plan.failure:
            return record_failure(settings, plan, plan.failure)
        gather(store, plan)
        record_bisections(store)
        problems = {n: why for n, why in shard_problems.items() if n not in finished}
        pool_runs = read_pool_runs(store, plan)
        if len(finished) < len(plan.shards):  # A running shard may have added rows since.
            gather(store, plan)
        earlier = [run for run in counted_runs(store, plan.track) if run < run_id]
        store_pairs(store, recent_runs([*earlier, run_id]), anew=run_id)

        ledger = read_ledger(store, plan.track, before=run_id)
        run = judge_run(settings, store, plan, pool_runs, problems, ledger)
        announcements = add_run(store, ledger, run_id, run.pool_runs, run.suspects)
        report = build_report(settings, store, run, ledger, restarts=restarts)

        write_suspects(store, run_id, [s for s in ledger.suspects.values() if s.seen_run == run_id])
        write_announcements(store, plan.track, announcements)
        write_ledger(store, ledger)
        carry_forward(store, ledger)
        _write_outcome(store, report, pool_runs)  # This is last, as it marks the run as done.
    with suppress(OpbenchError):
        Store(settings.store).name_foreign_files()
    return report


def record_failure(settings: Settings, empty: Plan, why: str) -> RunReport:
    """Return the report of a failed run, and store it unless the store itself has failed."""
    report = RunReport(plan=empty.model_copy(update={"failure": why}), settings=settings)
    try:
        store = Store(settings.store)
        with suppress(DamagedFile):  # A damaged plan is left as it is.
            if not store.has_shards(empty.run_id):
                store.write_plan(report.plan)
            elif store.read_outcome(empty.run_id):
                return report
            else:
                gather_if_possible(store, store.read_plan(empty.run_id))
        _write_outcome(store, report, [])
    except OpbenchError as error:
        logging.getLogger("opbench").warning("%s", error)
    return report


def _write_outcome(store: Store, report: RunReport, pool_runs: Sequence[PoolRun]) -> None:
    planned = {(s.pool, case.case_id) for s in report.plan.shards for case in s.cases()}
    statuses = {(f.pool, f.case_id): f.status for f in report.findings if f.status}
    durations_s = defaultdict(list)
    for pool_run in pool_runs:
        for result in pool_run.results.values():
            durations_s[duration_key(pool_run.pool, result.case)].append(result.duration_s)
    plan, summary = report.plan, summarise(report)
    outcome = Outcome(
        run_id=plan.run_id,
        track=plan.track,
        tag=plan.selection.tag,
        started_at=plan.started_at,
        finished_at=datetime.now(UTC),
        headline=summary.headline,
        action_needed=headline_of(report).action_needed,
        failure=plan.failure,
        torch_versions=report.torch_versions,
        post_to=report.settings.destinations(plan.track) if plan.posted else [],
        planned=len(planned),
        statuses=Counter(statuses.values()),
        lost_case_ids=sorted({case_id for _, case_id in planned - statuses.keys()}),
        shard_problems=dict(report.shard_problems),
        restarts=tuple(report.restarts),
        creeping=[creep.name for creep in report.creeps],
        durations_s={key: statistics.fmean(own) for key, own in durations_s.items()},
    )
    store.write_outcome(outcome, as_markdown(summary))
