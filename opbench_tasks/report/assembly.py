"""Puts a run's report together: a finding for each case that it should have, and its alerts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opbench_tasks.base.cases import Case
from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.report.findings import Finding, RunReport
from opbench_tasks.report.verdicts import judge_pool_run
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import Plan, run_time
from opbench_tasks.store.store import Store
from opbench_tasks.track.alert_rows import alert_row
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import PoolRun, read_pool_runs
from opbench_tasks.track.series import is_expired
from opbench_tasks.track.snapshots import read_ledger

_RUNS_SEARCHED = 100  # Bounds the search for a selection that is in fact new.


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
        every = plan.problem_for_every_shard("it did not finish")
        problems = {number: why for number, why in every.items() if number not in finished}
    report, _ = assemble(settings, store, plan, read_pool_runs(store, plan), problems)
    return replace(report, ended=outcome is not None, restarts=outcome.restarts if outcome else ())


def _latest_plan(store: Store) -> Plan:
    """Return the plan of opbench's own latest run, or else that of an imported one."""
    own = (plan for plan in map(store.read_plan, reversed(store.run_ids())) if not plan.imported)
    return next(own, None) or store.read_plan(store.latest_run())


def assemble(
    settings: Settings,
    store: Store,
    plan: Plan,
    pool_runs: list[PoolRun],
    problems: Mapping[int, str],
) -> tuple[RunReport, Ledger]:
    """Return the run's report, and the track's ledger after the run. Write nothing."""
    run_id, ledger = plan.run_id, read_ledger(store, plan.track, before=plan.run_id)
    pool_runs = [ledger.without_void_baselines(pool_run) for pool_run in pool_runs]
    since = max(ledger.runs, default=run_id)
    findings = _findings(settings, store, plan, pool_runs, ledger, problems)

    ledger.take_in(run_id, pool_runs)
    standing, results = ledger.standing(), {own.pool: own.results for own in pool_runs}
    for number, finding in enumerate(findings):
        # A suspect is no part of any alert.
        effects = finding.output_change or finding.memory_change
        if finding.status and (finding.confirmed or finding.status != Status.OK or effects):
            for alert, member in standing.get(finding.case_id, ()):
                if member.place == results[finding.pool][finding.case_id].place:
                    findings[number] = replace(finding, alert_id=alert.alert_id)
    by_case = [own for pool_run in pool_runs for own in pool_run.comparisons.values()]
    rows = [comparison.row for own in by_case for comparison in own.values()]
    lacking = [row.reason or "" for row in rows if row.verdict == Verdict.NO_BASELINE]
    alerts = [alert for alert in ledger.alerts if alert.closed_run in (None, run_id)]
    void = ledger.decisions.void.get(run_id)
    report = RunReport(
        plan=plan,
        settings=settings,
        findings=findings,
        shard_problems=problems,
        unreadable=list(dict.fromkeys(ledger.unreadable + lacking)),
        alerts=[alert_row(alert, ledger) for alert in alerts],
        notes=ledger.decisions.notes(since, run_id),
        bisected=[
            a for a, said in ledger.decisions.bisected.items() if said.made_at > run_time(since)
        ],
        builds=sorted({str(r.build) for pool_run in pool_runs for r in pool_run.results.values()}),
        void=(void.note or "no reason given") if void else None,
    )
    return report, ledger


def _findings(
    settings: Settings,
    store: Store,
    plan: Plan,
    pool_runs: list[PoolRun],
    ledger: Ledger,
    problems: Mapping[int, str],
) -> list[Finding]:
    judged = {
        pool_run.pool: judge_pool_run(settings, store, pool_run, ledger) for pool_run in pool_runs
    }
    expected = _expected_cases(store, plan, ledger.runs, ledger.unreadable)
    recent = {s.case_id for s in ledger.all_series() if not is_expired(s.run_id, plan.run_id)}
    findings = []
    for shard in plan.shards:
        for case in shard.cases():
            finding = judged[shard.pool].get(case.case_id)
            if finding is None:
                finding = _missing(case, problems.get(shard.number, "its shard has not stored it"))
            elif finding.status == Status.SKIPPED:
                # A GPU that has gone, or is in use, must not read as well on the second night.
                lost_device = case.device != "cpu" and case.case_id in recent
                if lost_device or (shard.pool, case.case_id) in expected:
                    finding = replace(finding, verdict=Verdict.MISSING)
            findings.append(replace(finding, pool=shard.pool))
    planned, broken = {c.case_id for c in plan.cases()}, {file.file for file in plan.broken_files}
    for (pool, case_id), case in expected.items():
        if case_id not in planned:
            why = "its file failed to import" if case.file in broken else "no longer in the suite"
            findings.append(replace(_missing(case, why), pool=pool))
    return findings


def _expected_cases(
    store: Store, plan: Plan, earlier_runs: Sequence[str], unreadable: list[str]
) -> dict[tuple[str, str], Case]:
    """Return, by pool and id, the cases that the last run with this selection tried to time."""
    for run_id in reversed(earlier_runs[-_RUNS_SEARCHED:]):
        try:
            earlier = store.read_plan(run_id)
            if earlier.selection == plan.selection:
                rows = store.read_results(run_id, ["pool", "case_id", "status"])
                cases = {case.case_id: case for case in earlier.cases()}
                tried = [(r["pool"], r["case_id"]) for r in rows if r["status"] != Status.SKIPPED]
                return {key: cases[key[1]] for key in tried}
        except OpbenchError as error:
            unreadable.append(str(error))
    return {}


def _missing(case: Case, why: str) -> Finding:
    return Finding(**case.labels(), verdict=Verdict.MISSING, reason=why)
