"""Ends a run with its report and its outcome, or reads that report again."""

import logging
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from opbench_tasks.deadline import until
from opbench_tasks.errors import OpbenchError
from opbench_tasks.report.assembly import assemble
from opbench_tasks.report.findings import RunReport
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import Outcome, Plan, duration_key
from opbench_tasks.store.store import Store
from opbench_tasks.summary.headline import action_needed
from opbench_tasks.summary.render import as_markdown
from opbench_tasks.summary.run import summarise
from opbench_tasks.track.night import Night, read_nights
from opbench_tasks.track.snapshots import carry_forward, write_ledger

_PATIENCE = timedelta(minutes=10)  # A late report is better than none.


def finish_run(
    settings: Settings, run_id: str, shard_problems: Mapping[int, str], restarts: Sequence[str] = ()
) -> RunReport:
    """Report on a run, and write its outcome, its summary and its track's new state.

    A problem counts for nothing if the store says that its shard did finish.
    """
    with until(datetime.now(UTC) + _PATIENCE):
        store = Store(settings.store, patient=True)
        plan, finished = store.read_plan(run_id), store.finished_shards(run_id)
        if plan.failure:
            return record_failure(settings, plan, plan.failure)
        problems = {n: why for n, why in shard_problems.items() if n not in finished}
        nights = read_nights(store, plan)
        report, ledger = assemble(settings, store, plan, nights, problems)
        report = replace(report, restarts=tuple(restarts))
        write_ledger(store, plan.track, ledger)
        carry_forward(store, plan.track, ledger)
        _write_outcome(store, report, nights)  # Last, since it says that nothing is left to do.
    return report


def record_failure(settings: Settings, empty: Plan, why: str) -> RunReport:
    """Report on a run with nothing else to tell. The store may be what has failed."""
    report = RunReport(plan=empty.model_copy(update={"failure": why}), settings=settings)
    try:
        store = Store(settings.store)
        if not store.has_shards(empty.run_id):
            store.write_plan(report.plan)
        elif store.read_outcome(empty.run_id):
            return report
        _write_outcome(store, report, [])
    except OpbenchError as error:
        logging.getLogger("opbench").warning("%s", error)
    return report


def read_report(
    settings: Settings, run_id: str | None = None, failure: str | None = None
) -> RunReport:
    """Report on a run, by default the latest; or on its failure. Writes nothing."""
    store = Store(settings.store)
    plan = store.read_plan(run_id) if run_id else _latest_plan(store)
    run_id, outcome = plan.run_id, store.read_outcome(plan.run_id)
    if why := failure or plan.failure:
        return RunReport(plan=plan.model_copy(update={"failure": why}), settings=settings)
    problems = outcome.shard_problems if outcome else {}
    if outcome and outcome.failure:  # The report failed before it could say which shards had.
        finished = store.finished_shards(run_id)
        problems = {n: w for n, w in plan.blame("it did not finish").items() if n not in finished}
    report, _ = assemble(settings, store, plan, read_nights(store, plan), problems)
    return replace(report, ended=outcome is not None, restarts=outcome.restarts if outcome else ())


def _latest_plan(store: Store) -> Plan:
    """An imported run hides none of opbench's own."""
    own = (plan for plan in map(store.read_plan, reversed(store.run_ids())) if not plan.imported)
    return next(own, None) or store.read_plan(store.latest_run())


def _write_outcome(store: Store, report: RunReport, nights: Sequence[Night]) -> None:
    planned = {(s.pool, case.case_id) for s in report.plan.shards for case in s.cases()}
    statuses = {(f.pool, f.case_id): f.status for f in report.findings if f.status}
    durations_s = defaultdict(list)
    for night in nights:
        for result in night.results.values():
            durations_s[duration_key(night.pool, result.case)].append(result.duration_s)
    plan, summary = report.plan, summarise(report)
    outcome = Outcome(
        run_id=plan.run_id,
        track=plan.track,
        tag=plan.selection.tag,
        started_at=plan.started_at,
        finished_at=datetime.now(UTC),
        headline=summary.headline,
        action_needed=action_needed(report),
        failure=plan.failure,
        torch_versions=report.torch_versions,
        post_to=report.settings.destinations(plan.track),
        planned=len(planned),
        statuses=Counter(statuses.values()),
        lost_case_ids=sorted({case_id for _, case_id in planned - statuses.keys()}),
        shard_problems=dict(report.shard_problems),
        restarts=tuple(report.restarts),
        durations_s={key: statistics.fmean(own) for key, own in durations_s.items()},
    )
    store.write_outcome(outcome, as_markdown(summary))
