"""Puts a run's report together: a finding for each case that it should have, and its alerts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opbench_tasks.cases import Case
from opbench_tasks.errors import OpbenchError
from opbench_tasks.report.findings import Finding, RunReport
from opbench_tasks.report.verdicts import judge_night, missing
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import Plan, run_time
from opbench_tasks.store.store import Store
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.listing import alert_row
from opbench_tasks.track.night import Night
from opbench_tasks.track.series import is_old
from opbench_tasks.track.snapshots import read_ledger

_RUNS_SEARCHED = 100  # Bounds the search for a selection that is in fact new.


def assemble(
    settings: Settings, store: Store, plan: Plan, nights: list[Night], problems: Mapping[int, str]
) -> tuple[RunReport, Ledger]:
    """With the track's ledger after the run. Writes nothing."""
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
        builds=sorted({str(r.build) for night in nights for r in night.results.values()}),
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
    expected = _expected_cases(store, plan, ledger.runs, ledger.unreadable)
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


def _expected_cases(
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
