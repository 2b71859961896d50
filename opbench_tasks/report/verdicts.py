"""Gives each result of a run the verdict of the best evidence that there is on it."""

from dataclasses import asdict, replace

import numpy as np

from opbench_tasks.base.verdicts import CHANGED, DECIDED, Status, Verdict
from opbench_tasks.report.displaced import displaced_after
from opbench_tasks.report.findings import Finding
from opbench_tasks.report.judgement import Judgement
from opbench_tasks.report.screening import screen
from opbench_tasks.report.steps import FEWEST_RESULTS, judge_series
from opbench_tasks.report.surroundings import Surroundings
from opbench_tasks.report.suspicions import suspect_after
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.store import Store
from opbench_tasks.track.alerts import SIDE_EFFECTS, AlertKind
from opbench_tasks.track.evidence import Evidence
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import (
    PoolRun,
    Result,
    Role,
    confirmed_failure,
    version_after_edit,
)
from opbench_tasks.track.series import Series
from opbench_tasks.track.snapshots import read_past
from opbench_tasks.track.suspects import Suspect

_RUNS_RECALLED = 365
_COMPARED = ("baseline_us", "ratio", "ratio_low", "ratio_high", "reason", "metric", "metrics")


def judge_pool_run(
    settings: Settings, store: Store, pool_run: PoolRun, ledger: Ledger
) -> tuple[dict[str, Finding], list[Suspect]]:
    """Return each case's finding by its id, and the suspects. The ledger is as before this run."""
    run_id, threshold = pool_run.plan.run_id, settings.report.threshold_percent / 100
    standing, latest = ledger.standing(), ledger.latest_series
    pairs = [(result, ledger.series_of(result)) for result in pool_run.results.values()]
    is_doubted = any(lack.doubts_baseline for lack in pool_run.lacks)
    findings, unpaired, evidence = {}, {}, {}
    for (result, series), judgement in zip(pairs, screen(pairs, threshold), strict=True):
        case_id = result.case.case_id
        comparisons, alerts = pool_run.comparisons.get(case_id, {}), standing.get(case_id, [])
        findings[case_id] = _screened(result, series, judgement)
        evidence[case_id] = ledger.evidence(result, series, comparisons, alerts, run_id)
        both_worked = series and series.status == result.status == Status.OK
        # A baseline that may have run today's code can confirm a slowdown, but not rule one out.
        is_unsure = is_doubted and not evidence[case_id].news(AlertKind.SLOWER)
        if series and both_worked and (is_unsure or not evidence[case_id].has_met_last_good):
            unpaired[case_id] = result, series
    began = _against_history(settings, store, ledger, [*unpaired.values()], findings)

    suspects, surroundings = [], Surroundings(store, run_id, ledger.runs)
    for case_id, result in pool_run.results.items():
        finding, own = findings[case_id], evidence[case_id]
        if result.status == Status.SKIPPED:
            continue
        by_history, earlier = (
            finding if case_id in unpaired else None,
            ledger.suspects.get(result.place),
        )
        shared = earlier if earlier and earlier.is_displaced else None
        began_run, earlier = began.get(case_id, run_id), None if shared else earlier
        suspect = suspect_after(run_id, result, own, by_history, began_run, earlier, threshold)
        # A place has one suspect. The usual times stay meanwhile, so this one is found again.
        if not suspect or (shared and suspect.ratio and not suspect.good_can_run):
            shared = None if shared and ledger.is_accepted(shared, run_id) else shared
            usual = ledger.usual_times(result, run_id)
            suspect = displaced_after(run_id, result, own, usual, shared) or suspect
        if suspect and suspect.began_run == run_id and suspect.ratio and not suspect.good:
            changed = surroundings.changed_since(suspect.good_run, result)
            suspect = replace(suspect, why=f"{suspect.why}, and {changed}")
        if suspect and not ledger.is_accepted(suspect, run_id):
            suspects.append(suspect)
        if result.status == Status.OK:
            finding, last = _with_evidence(finding, own, bool(by_history)), latest.get(result.place)
            edited_from_us = _time_before_an_edit(result, last)
            finding = replace(
                finding, checked=_is_checked(result, own, last), edited_from_us=edited_from_us
            )
        else:
            finding = replace(finding, confirmed=bool(confirmed_failure(own.comparisons)))
        findings[case_id] = replace(finding, disagreement=pool_run.disagreements.get(case_id))
    return findings, suspects


def _is_checked(result: Result, evidence: Evidence, last: Series | None) -> bool:
    """`last` is the series with the case's last result here, which a new one goes on from."""
    series, comparisons = evidence.series or last, evidence.comparisons
    if series and series.inputs is not None:
        one = comparisons.get(series.good)
        return result.build.is_known_to_be(series.good) or bool(one and one.row.is_compared)
    return any(one.role == Role.BASELINE and one.row.is_compared for one in comparisons.values())


def _time_before_an_edit(result: Result, last: Series | None) -> float | None:
    """Return the case's last time, if an edit to its file has started a new series tonight."""
    version = version_after_edit(result.case.benchmark_version, result.file_digest or "")
    is_new = last and last.benchmark_version != result.benchmark_version == version
    return last.worked_us if last and is_new else None


def _against_history(
    settings: Settings,
    store: Store,
    ledger: Ledger,
    unpaired: list[tuple[Result, Series]],
    findings: dict[str, Finding],
) -> dict[str, str]:
    """Replace the findings of the series that are long enough to know their own noise.

    Return, by case, the earlier run with which its last step began, if there is one.
    """
    began = {}
    runs, ids = ledger.runs[-_RUNS_RECALLED:], [series.series_id for _, series in unpaired]
    history = np.full((2, len(ids), len(runs)), np.nan, np.float32)
    values = ["median_us", "control_us"]
    for number, table in read_past(store, ledger, runs, ids, values):
        history[:, :, number] = [table[column].to_numpy() for column in values]
    for (result, series), times_us, controls_us in zip(unpaired, *history, strict=True):
        timed = np.flatnonzero(times_us > 0)
        if len(timed) + 1 >= FEWEST_RESULTS:
            step = judge_series(
                np.append(times_us[timed], result.median_us or np.nan),
                np.append(controls_us[timed], result.control_us or np.nan),
                settings.compare.threshold_for(result.case) / 100,
            )
            before_run = runs[timed[step.last_before]]
            if before_run < (series.paired_run or "") and step.judgement.verdict in CHANGED:
                continue  # Builds timed side by side have since told what that step was.
            findings[result.case.case_id] = replace(
                findings[result.case.case_id],
                **asdict(step.judgement),
                baseline_us=step.before_us,
                baseline_run_id=before_run,
            )
            if step.last_before + 1 < len(timed):
                began[result.case.case_id] = runs[timed[step.last_before + 1]]
    return began


def _screened(result: Result, series: Series | None, judgement: Judgement) -> Finding:
    return Finding(
        status=result.status,
        median_us=result.median_us,
        torch_version=result.build.torch_version,
        baseline_us=series.median_us if series else None,
        baseline_run_id=series.run_id if series else None,
        reason=result.error,
        **result.case.labels(),
        **result.efficiency_columns,
        **vars(judgement),
    )


def _with_evidence(finding: Finding, evidence: Evidence, judged_by_history: bool) -> Finding:
    # A build may be as fast as an anchor, and yet slower than its lost predecessor.
    is_suspect = judged_by_history and finding.verdict == Verdict.SLOWER
    if (timed := evidence.for_time()) and (timed.row.verdict == Verdict.SLOWER or not is_suspect):
        row = timed.row
        fixed = finding.verdict == Verdict.FIXED and row.verdict != Verdict.SLOWER
        finding = replace(
            finding,
            verdict=Verdict.FIXED if fixed else row.verdict,
            confirmed=row.verdict in DECIDED,
            baseline=str(timed.baseline),
            baseline_run_id=evidence.own_builds.get(timed.key) or None,
            **{name: getattr(row, name) for name in (*_COMPARED, *SIDE_EFFECTS.values())},
        )
    for kind, column in SIDE_EFFECTS.items():
        if news := evidence.news(kind):
            finding = replace(finding, **{column: getattr(news.row, column)})
    return finding
