"""Puts a run's report together: a finding for each case that it should have, and its alerts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from opbench_tasks.base.cases import Case
from opbench_tasks.base.errors import DamagedFile, UsageError
from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.report.expected import expected_cases
from opbench_tasks.report.findings import Finding, RunReport
from opbench_tasks.report.lacks import lacks_of
from opbench_tasks.report.verdicts import judge_pool_run
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import Plan, run_time
from opbench_tasks.store.store import Store
from opbench_tasks.track.alert_rows import AlertRow, alert_row
from opbench_tasks.track.alerts import AlertKind
from opbench_tasks.track.announcements import Announcement, announce
from opbench_tasks.track.ledger import Ledger, Standing
from opbench_tasks.track.pool_run import Comparisons, PoolRun, Result, Role, read_pool_runs
from opbench_tasks.track.series import is_expired, level_of
from opbench_tasks.track.snapshots import read_ledger, recall_announcements
from opbench_tasks.track.suspects import Suspect
from opbench_tasks.trends.recent import read_recent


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
    pool_runs, has_ended = read_pool_runs(store, plan), bool(outcome and not outcome.failure)
    report, *_ = assemble(settings, store, plan, pool_runs, problems, has_ended)
    if has_ended and any(suspect.may_be_accepted for suspect in report.suspects):
        report = replace(report, suspects=_as_recorded(store, plan, report.suspects))
    return replace(report, ended=outcome is not None, restarts=outcome.restarts if outcome else ())


def _as_recorded(store: Store, plan: Plan, suspects: Sequence[Suspect]) -> list[Suspect]:
    """A void, or other settings, may show one that the run did not find. None can accept that."""
    recorded = read_ledger(store, plan.track, before=f"{plan.run_id}+").suspects
    offered = {place for place, suspect in recorded.items() if suspect.may_be_accepted}
    return [replace(suspect, is_recorded=suspect.place in offered) for suspect in suspects]


def _latest_plan(store: Store) -> Plan:
    """Return the plan of opbench's own latest run, or else that of an imported one."""
    for run_id in reversed(store.run_ids()):
        try:
            if not (plan := store.read_plan(run_id)).imported:
                return plan
        except (DamagedFile, UsageError) as error:
            store.skipped.add(f"runs/{run_id}", f"has no plan that can be used: {error}")
    return store.read_plan(store.latest_run())


def assemble(
    settings: Settings,
    store: Store,
    plan: Plan,
    pool_runs: list[PoolRun],
    problems: Mapping[int, str],
    has_ended: bool = True,
) -> tuple[RunReport, Ledger, list[Announcement]]:
    """Return the run's report, the track's ledger after it, and what it is the first to tell."""
    run_id, ledger = plan.run_id, read_ledger(store, plan.track, before=plan.run_id)
    pool_runs = [ledger.without_void_baselines(pool_run) for pool_run in pool_runs]
    since, void = max(ledger.runs, default=run_id), ledger.decisions.void.get(run_id)
    findings, suspects = _findings(settings, store, plan, pool_runs, ledger, problems)
    lacks = lacks_of(store, plan, pool_runs, ledger, problems)
    unchanged = sorted({str(build) for own in pool_runs for build in ledger.unchanged_in(own)})

    recall_announcements(store, ledger, [run_id])
    ledger.take_in(run_id, pool_runs, suspects)
    announcements = [] if void else announce(ledger.alerts, run_id)
    by_case = [own for pool_run in pool_runs for own in pool_run.comparisons.values()]
    rows = [comparison.row for own in by_case for comparison in own.values()]
    lacking = [row.reason or "" for row in rows if row.verdict == Verdict.NO_BASELINE]
    standing = [s for s in ledger.suspects.values() if not ledger.is_accepted(s, run_id)]
    if run_id in ledger.decisions.accepted:
        standing = [suspect for suspect in standing if not suspect.is_offered_by(run_id)]
    report = RunReport(
        plan=plan,
        settings=settings,
        findings=_with_what_stands(findings, pool_runs, ledger, standing),
        shard_problems=problems,
        unreadable=list(dict.fromkeys(ledger.unreadable + lacking)),
        lacks=lacks,
        alerts=[] if void else _alert_rows(ledger, run_id),
        suspects=[] if void else sorted(standing, key=lambda suspect: -suspect.size),
        notes=ledger.decisions.notes(since, run_id),
        bisected=[
            a for a, said in ledger.decisions.bisected.items() if said.made_at > run_time(since)
        ],
        builds=sorted({str(r.build) for pool_run in pool_runs for r in pool_run.results.values()}),
        unchanged=unchanged,
        overdue=len(ledger.overdue()),
        void=(void.note or "no reason given") if void else None,
        beside_baseline={
            (pool_run.pool, case_id): one.row
            for pool_run in pool_runs
            for case_id in pool_run.comparisons
            for one in pool_run.sound_comparisons(case_id).values()
            if one.role == Role.BASELINE and one.row.is_compared
        },
        recent=read_recent(store, ledger, settings.compare, None if has_ended else run_id),
    )
    return report, ledger, announcements


def _alert_rows(ledger: Ledger, run_id: str) -> list[AlertRow]:
    """A decision shows in the report that had the alert as new, and in no other earlier one."""
    return [
        alert_row(
            alert, ledger, None if run_id in (alert.opened_run, alert.announced_run) else run_id
        )
        for alert in ledger.alerts
        if alert.closed_run in (None, run_id)
    ]


def _with_what_stands(
    findings: list[Finding], pool_runs: list[PoolRun], ledger: Ledger, suspects: list[Suspect]
) -> list[Finding]:
    """Give each finding its alert, and mark the suspects. The ledger has taken in the run."""
    standing, by_pool = ledger.standing(), {own.pool: own for own in pool_runs}
    suspected, marked = {suspect.place for suspect in suspects}, []
    for finding in findings:
        if finding.status:
            pool_run, run_id = by_pool[finding.pool], ledger.runs[-1]
            result = pool_run.results[finding.case_id]
            alerts = ledger.bearing_on(result, standing.get(finding.case_id, []), run_id)
            comparisons = pool_run.comparisons.get(finding.case_id, {})
            if alerts and ledger.evidence(result, None, comparisons, alerts, run_id).news(
                AlertKind.SLOWER
            ):
                alerts = []  # A new series is slower, and its alert is yet to come.
            effects = finding.output_change or finding.memory_change
            # What only history suggests is no part of any alert.
            if alerts and (finding.confirmed or finding.status != Status.OK or effects):
                here = [alert for alert, member in alerts if member.place == result.place]
                finding = replace(finding, alert_id=(here or [alerts[-1][0]])[-1].alert_id)
            finding = replace(finding, suspect=result.place in suspected)
            own = standing.get(finding.case_id, [])
            if result.status == Status.OK:
                finding = _with_alerted_ratio(finding, result, comparisons, own, ledger)
        marked.append(finding)
    return marked


def _with_alerted_ratio(
    finding: Finding, result: Result, comparisons: Comparisons, alerts: Standing, ledger: Ledger
) -> Finding:
    """Where tonight was not timed beside that build, the series' own comparisons since tell it."""
    members = [
        member
        for alert, member in alerts
        if member.place == result.place and member.ratio
        if not ledger.decisions.was_accepted(alert.alert_id, ledger.runs[-1])
    ]
    if not members:
        return finding
    first, series = min(members, key=lambda member: member.joined_run), ledger.series_of(result)
    if (direct := comparisons.get(first.good)) and direct.row.ratio:
        ratio, low, high = direct.row.ratio, direct.row.ratio_low, direct.row.ratio_high
    else:
        level = (level_of(series, comparisons) or math.exp(series.drift)) if series else 1
        ratio, low, high = (first.excess or first.ratio or 1) * level, None, None
    finding = replace(finding, alerted_metric=(direct and direct.row.metric) or first.metric)
    return replace(finding, alerted_ratio=ratio, alerted_ratio_low=low, alerted_ratio_high=high)


def _findings(
    settings: Settings,
    store: Store,
    plan: Plan,
    pool_runs: list[PoolRun],
    ledger: Ledger,
    problems: Mapping[int, str],
) -> tuple[list[Finding], list[Suspect]]:
    judged = {own.pool: judge_pool_run(settings, store, own, ledger) for own in pool_runs}
    expected = expected_cases(store, plan, ledger.runs, ledger.unreadable)
    recent = {
        (s.pool, s.case_id) for s in ledger.all_series() if not is_expired(s.run_id, plan.run_id)
    }
    findings = []
    for shard in plan.shards:
        for case in shard.cases():
            finding, key = judged[shard.pool][0].get(case.case_id), (shard.pool, case.case_id)
            if finding is None:
                finding = _missing(case, problems.get(shard.number, "its shard has not stored it"))
            # A GPU that has gone, or is in use, must not read as well on the second night.
            elif finding.status == Status.SKIPPED and (
                key in expected or (case.device != "cpu" and key in recent)
            ):
                finding = replace(finding, verdict=Verdict.MISSING)
            findings.append(replace(finding, pool=shard.pool))
    planned = {(finding.pool, finding.case_id) for finding in findings}
    anywhere, broken = {case_id for _, case_id in planned}, {f.file for f in plan.broken_files}
    scouts = {plan.shards[number].pool: problems.get(number) for number in plan.scouts}
    for (pool, case_id), case in expected.items():
        # A case may move to another pool. One that a pool's own files declared is that pool's.
        is_own = pool in scouts and case.device != "cpu" and (pool, case_id) not in planned
        if case_id not in anywhere or is_own:
            why = "its file failed to import" if case.file in broken else "no longer in the suite"
            findings.append(replace(_missing(case, scouts.get(pool) or why), pool=pool))
    return findings, [suspect for _, own in judged.values() for suspect in own]


def _missing(case: Case, why: str) -> Finding:
    return Finding(**case.labels(), verdict=Verdict.MISSING, reason=why)
