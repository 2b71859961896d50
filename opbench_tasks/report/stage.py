"""Gathers a run's results, judges them, and records how the run ended."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime

from opbench_tasks.errors import UsageError
from opbench_tasks.report.findings import Finding, RunReport
from opbench_tasks.report.history import expected_cases
from opbench_tasks.report.render import as_markdown
from opbench_tasks.report.summary import summarise
from opbench_tasks.report.verdicts import judge_night, missing
from opbench_tasks.settings import Settings
from opbench_tasks.store.records import Outcome
from opbench_tasks.store.store import Store
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.night import Night, read_night
from opbench_tasks.track.owner import alert_row
from opbench_tasks.track.snapshots import read_ledger, write_ledger


def finish_run(settings: Settings, run_id: str, shard_problems: Mapping[int, str]) -> RunReport:
    """Report on a run, and write its outcome, its summary and its track's new state."""
    store = Store(settings.store)
    report, ledger = _report(settings, store, run_id, shard_problems)
    planned = {case.case_id for case in report.plan.cases()}
    statuses = {f.case_id: f.status for f in report.findings if f.status}
    outcome = Outcome(
        run_id=run_id,
        finished_at=datetime.now(UTC),
        planned=len(planned),
        statuses=Counter(statuses.values()),
        lost_case_ids=sorted(planned - statuses.keys()),
        shard_problems=dict(shard_problems),
    )
    store.write_outcome(outcome, as_markdown(summarise(report)))
    write_ledger(store, report.plan.track, ledger)
    return report


def read_report(settings: Settings, run_id: str | None = None) -> RunReport:
    """Report on a run, by default the latest. Writes nothing."""
    store = Store(settings.store)
    run_id = run_id or max(store.run_ids(), default=None)
    if run_id is None:
        raise UsageError(f"the store {store.location} holds no run: start one with opbench run")
    outcome = store.read_outcome(run_id) if run_id in store.run_ids() else None
    return _report(settings, store, run_id, outcome.shard_problems if outcome else {})[0]


def _report(
    settings: Settings, store: Store, run_id: str, shard_problems: Mapping[int, str]
) -> tuple[RunReport, Ledger]:
    night = read_night(store, run_id)
    ledger = read_ledger(store, night.plan.track, before=run_id)
    night = ledger.counted(night)
    since = max(ledger.runs, default=run_id)
    findings = _findings(settings, store, night, ledger, shard_problems)

    ledger.take_in(night)
    standing = ledger.standing()
    for number, finding in enumerate(findings):
        if finding.confirmed or finding.status != "ok":  # A suspect is no part of any alert.
            result = night.results.get(finding.case_id)
            for alert, member in standing.get(finding.case_id, ()):
                if result and member.place == result.place:
                    findings[number] = replace(finding, alert_id=alert.alert_id)
    rows = [paired.row for own in night.paired.values() for paired in own.values()]
    lacking = [row.reason or "" for row in rows if row.verdict == "no baseline"]
    alerts = [alert for alert in ledger.alerts if alert.closed_run in (None, run_id)]
    void = ledger.decisions.void.get(run_id)
    report = RunReport(
        plan=night.plan,
        store=store.location,
        findings=findings,
        unreadable=list(dict.fromkeys(ledger.unreadable + lacking)),
        alerts=[alert_row(alert, ledger.decisions) for alert in alerts],
        notes=ledger.decisions.notes(since, run_id),
        void=(void.note or "no reason given") if void else None,
    )
    return report, ledger


def _findings(
    settings: Settings, store: Store, night: Night, ledger: Ledger, problems: Mapping[int, str]
) -> list[Finding]:
    plan, judged = night.plan, judge_night(settings, store, night, ledger)
    expected = {c.case_id: c for c in expected_cases(store, plan, ledger.runs, ledger.unreadable)}
    findings = []
    for shard in plan.shards:
        for case in shard.cases():
            finding, was_measured = judged.get(case.case_id), expected.pop(case.case_id, None)
            if finding is None:
                finding = missing(case, problems.get(shard.number, "its shard has not stored it"))
            elif finding.status == "skipped" and was_measured:
                finding = replace(finding, verdict="missing")
            findings.append(finding)
    broken = {file.file for file in plan.broken_files}
    for case in expected.values():
        why = "its file failed to import" if case.file in broken else "no longer in the suite"
        findings.append(missing(case, why))
    return findings
