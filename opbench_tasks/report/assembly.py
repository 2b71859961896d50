"""Builds a run's report from its judgements, and from the ledger to which the run was added.

A report takes three steps: `judge_run`, `add_run` and `build_report`. Only the second changes the
ledger, and none writes to the store.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opbench_tasks.base.errors import DamagedFile, UsageError
from opbench_tasks.base.verdicts import DECIDED, Status, Verdict
from opbench_tasks.report.findings import Finding, RunReport
from opbench_tasks.report.judged_run import JudgedRun, judge_run
from opbench_tasks.report.judging import Judgement
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.records import Plan, run_time
from opbench_tasks.store.store import Store
from opbench_tasks.track.alert_rows import AlertRow, alert_row
from opbench_tasks.track.alerts import SIDE_EFFECTS, AlertKind
from opbench_tasks.track.ledger import Ledger, Memberships
from opbench_tasks.track.pool_run import Role, confirmed_failure, read_pool_runs
from opbench_tasks.track.snapshots import add_run, read_ledger
from opbench_tasks.track.suspects import Place, Suspect
from opbench_tasks.trends.recent import read_recent

_RATIO = ("ratio", "ratio_low", "ratio_high")
_FROM_A_COMPARISON = (*_RATIO, "baseline_us", "reason", "metric", "metrics", *SIDE_EFFECTS.values())


def read_report(
    settings: Settings, run_id: str | None = None, failure: str | None = None
) -> RunReport:
    """Return the report of a stored run, by default the latest one.

    Given a `failure`, the report says only that.
    """
    store = Store(settings.store)
    plan = store.read_plan(run_id) if run_id else _latest_plan(store)
    run_id, outcome = plan.run_id, store.read_outcome(plan.run_id)
    if why := failure or plan.failure:
        return RunReport(plan=plan.model_copy(update={"failure": why}), settings=settings)
    problems = outcome.shard_problems if outcome else {}
    if outcome and outcome.failure:  # The report failed before it recorded the shards' problems.
        finished = store.finished_shards(run_id)
        every = plan.problem_for_every_shard("it did not finish")
        problems = {number: why for number, why in every.items() if number not in finished}
    ledger = read_ledger(store, plan.track, before=run_id)
    run = judge_run(settings, store, plan, read_pool_runs(store, plan), problems, ledger)
    add_run(store, ledger, run_id, run.pool_runs, run.suspects)
    is_stored = bool(outcome and not outcome.failure)
    return build_report(
        settings,
        store,
        run,
        ledger,
        restarts=outcome.restarts if outcome else (),
        ended=outcome is not None,
        is_indexed=is_stored,
        acceptable=_stored_acceptable_suspects(store, plan, ledger) if is_stored else None,
    )


def build_report(
    settings: Settings,
    store: Store,
    run: JudgedRun,
    ledger: Ledger,
    *,
    restarts: Sequence[str] = (),
    ended: bool = True,
    is_indexed: bool = True,
    acceptable: set[Place] | None = None,
) -> RunReport:
    """Build the report of a run that has been added to the ledger.

    The run `is_indexed` if the table of pairs has all of its rows. If `acceptable` is given, only
    those suspects are offered for accepting.
    """
    run_id, decisions = run.plan.run_id, ledger.decisions
    previous_run, void = max(ledger.runs[:-1], default=run_id), decisions.void.get(run_id)
    suspects = _unaccepted_suspects(ledger, run_id, acceptable)
    by_case = (own for pool_run in run.pool_runs for own in pool_run.comparisons.values())
    rows = (one.row for own in by_case for one in own.values())
    unavailable = [row.reason or "" for row in rows if row.verdict == Verdict.NO_BASELINE]
    return RunReport(
        plan=run.plan,
        settings=settings,
        findings=_findings(run, ledger, {suspect.place for suspect in suspects}),
        shard_problems=run.shard_problems,
        unreadable=list(dict.fromkeys(run.unreadable + ledger.unreadable + unavailable)),
        gaps=run.gaps,
        alerts=[] if void else _alert_rows(ledger, run_id),
        suspects=[] if void else suspects,
        notes=decisions.notes(previous_run, run_id),
        bisected=[
            alert_id
            for alert_id, answer in decisions.bisected.items()
            if answer.made_at > run_time(previous_run)
        ],
        builds=sorted({str(one.result.build) for one in run.judgements.values()}),
        unchanged=run.unchanged,
        overdue=len(ledger.overdue()),
        void=(void.note or "no reason given") if void else None,
        restarts=tuple(restarts),
        ended=ended,
        beside_baseline={
            (pool_run.pool, case_id): one.row
            for pool_run in run.pool_runs
            for case_id in pool_run.comparisons
            for one in pool_run.sound_comparisons(case_id).values()
            if one.role == Role.BASELINE and one.row.is_compared
        },
        recent=read_recent(store, ledger, settings.compare, None if is_indexed else run_id),
    )


def _latest_plan(store: Store) -> Plan:
    """Return the plan of the latest run that opbench timed, or else of the latest imported one."""
    for run_id in reversed(store.run_ids()):
        try:
            if not (plan := store.read_plan(run_id)).imported:
                return plan
        except (DamagedFile, UsageError) as error:
            store.skipped.add(f"runs/{run_id}", f"has no plan that can be used: {error}")
    return store.read_plan(store.latest_run())


def _stored_acceptable_suspects(store: Store, plan: Plan, ledger: Ledger) -> set[Place] | None:
    """Return the suspects that `opbench alerts accept` would find in the run's stored ledger.

    After a void, or with other settings, judging the run again may find further ones.
    """
    if not any(suspect.may_be_accepted for suspect in ledger.suspects.values()):
        return None
    stored = read_ledger(store, plan.track, before=f"{plan.run_id}+").suspects
    return {place for place, suspect in stored.items() if suspect.may_be_accepted}


def _unaccepted_suspects(
    ledger: Ledger, run_id: str, acceptable: set[Place] | None
) -> list[Suspect]:
    """List the track's suspects, the largest first."""
    is_run_accepted = run_id in ledger.decisions.accepted
    suspects = [
        replace(one, is_recorded=acceptable is None or one.place in acceptable)
        for one in ledger.suspects.values()
        if ledger.unless_accepted(one, run_id)
        if not (is_run_accepted and one.is_offered_by(run_id))
    ]
    return sorted(suspects, key=lambda suspect: -suspect.size)


def _alert_rows(ledger: Ledger, run_id: str) -> list[AlertRow]:
    """A later decision on an alert changes only the report that announced the alert."""
    return [
        alert_row(
            alert, ledger, None if run_id in (alert.opened_run, alert.announced_run) else run_id
        )
        for alert in ledger.alerts
        if alert.closed_run in (None, run_id)
    ]


def _findings(run: JudgedRun, ledger: Ledger, suspected: set[Place]) -> list[Finding]:
    """Return a finding for each planned case, and then for each case that has left the plan."""
    planned = [(shard.pool, case.case_id) for shard in run.plan.shards for case in shard.cases()]
    memberships, findings = ledger.unrecovered_members(), []
    for key in dict.fromkeys([*planned, *run.missing]):
        if not (one := run.judgements.get(key)):
            findings.append(run.missing[key])
            continue
        result, alerts = one.result, memberships.get(key[1], [])
        figures = _figures(one)
        findings.append(
            Finding(
                **result.case.labels(),
                **result.efficiency_columns,
                **figures,
                **_alerted_ratio(one, alerts, ledger),
                pool=result.pool,
                status=result.status,
                verdict=Verdict.MISSING if key in run.missing else one.verdict,
                median_us=result.median_us,
                torch_version=result.build.torch_version,
                checked=one.checked,
                edited_from_us=one.edited_from_us,
                disagreement=one.disagreement,
                suspect=result.place in suspected,
                alert_id=_alert_id(one, alerts, ledger) if _is_measured(one, figures) else None,
            )
        )
    return findings


def _figures(one: Judgement) -> dict[str, Any]:
    """Return the fields of a finding that say what its verdict rests on."""
    evidence, series = one.evidence, one.evidence.series
    figures: dict[str, Any] = {"reason": one.result.error, "confirmed": False}
    if measured := one.measured:
        figures |= {name: getattr(measured.row, name) for name in _FROM_A_COMPARISON}
        figures["confirmed"] = measured.row.verdict in DECIDED
        figures["baseline"] = str(measured.baseline)
        figures["baseline_run_id"] = evidence.own_builds.get(measured.key) or None
    elif history := one.from_history:
        figures |= {name: getattr(history, name) for name in _RATIO}
        figures |= {"baseline_us": history.before_us, "baseline_run_id": history.before_run}
    elif series:
        figures |= {"baseline_us": series.median_us, "baseline_run_id": series.run_id}
    if one.result.status != Status.OK:
        return figures | {"confirmed": bool(confirmed_failure(evidence.comparisons))}
    for kind, column in SIDE_EFFECTS.items():
        if change := evidence.new_change(kind):
            figures[column] = getattr(change.row, column)
    return figures


def _is_measured(one: Judgement, figures: dict[str, Any]) -> bool:
    """Say whether the finding can belong to an alert. One that rests on history cannot."""
    has_side_effect = any(figures.get(column) for column in SIDE_EFFECTS.values())
    return figures["confirmed"] or has_side_effect or one.result.status != Status.OK


def _alert_id(one: Judgement, memberships: Memberships, ledger: Ledger) -> str | None:
    """Return the latest alert that covers the result, preferably one on its own testbed."""
    result, run_id = one.result, ledger.runs[-1]
    if not (alerts := ledger.applying_to(result, memberships, run_id)):
        return None
    evidence = ledger.evidence(result, None, one.evidence.comparisons, alerts, run_id)
    if evidence.new_change(AlertKind.SLOWER):
        return None  # A new series is slower, and its alert opens in the next run.
    here = [alert for alert, member in alerts if member.place == result.place]
    return (here or [alerts[-1][0]])[-1].alert_id


def _alerted_ratio(one: Judgement, memberships: Memberships, ledger: Ledger) -> dict[str, Any]:
    """Return the fields for the ratio to the last good build of the case's oldest open alert.

    If that build was not run tonight, the ratio is the product of the changes measured since.
    """
    members = [
        member
        for alert, member in memberships
        if member.place == one.result.place and member.ratio
        if not ledger.decisions.was_accepted(alert.alert_id, ledger.runs[-1])
    ]
    if not members or one.result.status != Status.OK:
        return {}
    first = min(members, key=lambda member: member.joined_run)
    if (direct := one.evidence.comparisons.get(first.good)) and direct.row.ratio:
        return {f"alerted_{name}": getattr(direct.row, name) for name in (*_RATIO, "metric")}
    return {"alerted_ratio": first.excess or first.ratio, "alerted_metric": first.metric}
