"""Gathers a run's results, judges them, and records how the run ended."""

import logging
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from opbench_tasks.deadline import until
from opbench_tasks.errors import OpbenchError
from opbench_tasks.report.findings import Finding, RunReport
from opbench_tasks.report.headline import action_needed
from opbench_tasks.report.history import expected_cases
from opbench_tasks.report.render import as_markdown
from opbench_tasks.report.summary import summarise
from opbench_tasks.report.verdicts import judge_night, missing
from opbench_tasks.settings import Settings
from opbench_tasks.store.records import Outcome, Plan, duration_key, run_time
from opbench_tasks.store.store import Store
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.night import Night, read_nights
from opbench_tasks.track.owner import alert_row
from opbench_tasks.track.series import is_old
from opbench_tasks.track.snapshots import carry_forward, read_ledger, write_ledger

_PATIENCE = timedelta(minutes=10)  # A late report is better than none.


def finish_run(settings: Settings, run_id: str, shard_problems: Mapping[int, str]) -> RunReport:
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
        report, ledger = _report(settings, store, plan, nights, problems)
        write_ledger(store, plan.track, ledger)
        carry_forward(store, plan.track, ledger)
        _write_outcome(store, report, nights)  # Last, since it says that nothing is left to do.
    return report


def record_failure(settings: Settings, empty: Plan, why: str) -> RunReport:
    """Report on a run with nothing else to tell. The store may be what has failed."""
    report = RunReport(plan=empty.model_copy(update={"failure": why}), settings=settings)
    try:
        store = Store(settings.store)
        if not (empty.run_id in store.run_ids() and store.read_plan(empty.run_id).shards):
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
    report, _ = _report(settings, store, plan, read_nights(store, plan), problems)
    return replace(report, ended=outcome is not None)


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
        durations_s={key: statistics.fmean(own) for key, own in durations_s.items()},
    )
    store.write_outcome(outcome, as_markdown(summary))


def _report(
    settings: Settings, store: Store, plan: Plan, nights: list[Night], problems: Mapping[int, str]
) -> tuple[RunReport, Ledger]:
    run_id, ledger = plan.run_id, read_ledger(store, plan.track, before=plan.run_id)
    nights = [ledger.counted(night) for night in nights]
    since = max(ledger.runs, default=run_id)
    findings = _findings(settings, store, plan, nights, ledger, problems)

    ledger.take_in(run_id, nights)
    standing, results = ledger.standing(), {night.pool: night.results for night in nights}
    for number, finding in enumerate(findings):
        # A suspect is no part of any alert.
        effects = finding.output_change or finding.memory_change
        if finding.status and (finding.confirmed or finding.status != "ok" or effects):
            for alert, member in standing.get(finding.case_id, ()):
                if member.place == results[finding.pool][finding.case_id].place:
                    findings[number] = replace(finding, alert_id=alert.alert_id)
    rows = [p.row for night in nights for own in night.paired.values() for p in own.values()]
    lacking = [row.reason or "" for row in rows if row.verdict == "no baseline"]
    alerts = [alert for alert in ledger.alerts if alert.closed_run in (None, run_id)]
    void = ledger.decisions.void.get(run_id)
    report = RunReport(
        plan=plan,
        settings=settings,
        findings=findings,
        shard_problems=problems,
        unreadable=list(dict.fromkeys(ledger.unreadable + lacking)),
        alerts=[alert_row(alert, ledger.decisions) for alert in alerts],
        notes=ledger.decisions.notes(since, run_id),
        bisected=[
            a for a, said in ledger.decisions.bisected.items() if said.made_at > run_time(since)
        ],
        void=(void.note or "no reason given") if void else None,
    )
    return report, ledger


def _findings(
    settings: Settings,
    store: Store,
    plan: Plan,
    nights: list[Night],
    ledger: Ledger,
    problems: Mapping[int, str],
) -> list[Finding]:
    judged = {night.pool: judge_night(settings, store, night, ledger) for night in nights}
    expected = expected_cases(store, plan, ledger.runs, ledger.unreadable)
    recent = {s.case_id for s in ledger.all_series() if not is_old(s.run_id, plan.run_id)}
    findings = []
    for shard in plan.shards:
        for case in shard.cases():
            finding = judged[shard.pool].get(case.case_id)
            if finding is None:
                finding = missing(case, problems.get(shard.number, "its shard has not stored it"))
            elif finding.status == "skipped":
                # A GPU that has gone, or is in use, must not read as well on the second night.
                lost_device = case.device != "cpu" and case.case_id in recent
                if lost_device or (shard.pool, case.case_id) in expected:
                    finding = replace(finding, verdict="missing")
            findings.append(replace(finding, pool=shard.pool))
    planned, broken = {c.case_id for c in plan.cases()}, {file.file for file in plan.broken_files}
    for (pool, case_id), case in expected.items():
        if case_id not in planned:
            why = "its file failed to import" if case.file in broken else "no longer in the suite"
            findings.append(replace(missing(case, why), pool=pool))
    return findings
