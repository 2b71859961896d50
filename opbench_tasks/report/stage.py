"""Gathers a run's results, judges them, and records how the run ended."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime

from opbench_tasks.cases import Case
from opbench_tasks.errors import UsageError
from opbench_tasks.report.findings import Finding, RunReport
from opbench_tasks.report.history import look_back, read_results
from opbench_tasks.report.judge import Judgement, Result, judge
from opbench_tasks.report.render import as_markdown
from opbench_tasks.report.summary import summarise
from opbench_tasks.settings import Settings
from opbench_tasks.store.records import Outcome
from opbench_tasks.store.store import Store


def finish_run(settings: Settings, run_id: str, shard_problems: Mapping[int, str]) -> RunReport:
    """Report on a run, and write its outcome and summary into the store."""
    report = read_report(settings, run_id, shard_problems)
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
    Store(settings.store).write_outcome(outcome, as_markdown(summarise(report)))
    return report


def read_report(
    settings: Settings, run_id: str | None = None, shard_problems: Mapping[int, str] | None = None
) -> RunReport:
    """Report on a run, by default the latest. Writes nothing."""
    store = Store(settings.store)
    run_id = run_id or max(store.run_ids(), default=None)
    if run_id is None:
        raise UsageError(f"the store {store.location} holds no run: start one with opbench run")
    plan, results = store.read_plan(run_id), read_results(store, run_id)
    if shard_problems is None:
        outcome = store.read_outcome(run_id)
        shard_problems = outcome.shard_problems if outcome else {}
    history = look_back(store, plan, results)
    expected = {case.case_id: case for case in history.expected or ()}

    findings = []
    for shard in plan.shards:
        for case in (case for batch in shard.batches for case in batch.cases):
            now, before = results.get(case.case_id), history.before.get(case.case_id)
            was_measured = expected.pop(case.case_id, None) is not None
            if now is None:
                why = shard_problems.get(shard.number, "its shard has not stored it")
                findings.append(_finding(case, Judgement("missing"), why))
            elif now.status == "skipped" and was_measured:
                findings.append(_finding(case, Judgement("missing"), now.error, now))
            else:
                judgement = judge(now, before, settings.report.threshold_percent / 100)
                findings.append(_finding(case, judgement, now.error, now, before))
    broken = {file.file for file in plan.broken_files}
    for case in expected.values():
        why = "its file failed to import" if case.file in broken else "no longer in the suite"
        findings.append(_finding(case, Judgement("missing"), why))
    return RunReport(plan, store.location, findings, history.unreadable)


def _finding(
    case: Case,
    judgement: Judgement,
    reason: str | None,
    now: Result | None = None,
    before: Result | None = None,
) -> Finding:
    return Finding(
        case_id=case.case_id,
        case_name=case.case_name,
        op=case.op,
        device=case.device,
        direction=case.direction,
        status=now.status if now else None,
        median_us=now.median_us if now else None,
        torch_version=now.torch_version if now else None,
        baseline_us=before.median_us if before else None,
        baseline_run_id=before.run_id if before else None,
        reason=reason,
        **asdict(judgement),
    )
