"""Gives each result of a run the verdict of the best evidence that there is on it."""

from dataclasses import asdict, replace

import numpy as np

from opbench_tasks.base.verdicts import DECIDED, Status, Verdict
from opbench_tasks.report.findings import Finding
from opbench_tasks.report.judgement import Judgement
from opbench_tasks.report.screening import screen
from opbench_tasks.report.steps import FEWEST_RESULTS, judge_series
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.store import Store
from opbench_tasks.track.alerts import SIDE_EFFECTS
from opbench_tasks.track.evidence import Evidence
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import PoolRun, Result, confirmed_failure
from opbench_tasks.track.series import Series
from opbench_tasks.track.snapshots import read_past

_RUNS_RECALLED = 365
_COMPARED = ("baseline_us", "ratio", "ratio_low", "ratio_high", "reason")


def judge_pool_run(
    settings: Settings, store: Store, pool_run: PoolRun, ledger: Ledger
) -> dict[str, Finding]:
    """Return each case's finding, by its id. The ledger is as it was before this run."""
    results, standing = pool_run.results.values(), ledger.standing()
    pairs = [(result, ledger.series_of(result)) for result in results]
    judgements = screen(pairs, settings.report.threshold_percent / 100)
    findings, unpaired, evidence = {}, [], {}
    for (result, series), judgement in zip(pairs, judgements, strict=True):
        case_id = result.case.case_id
        comparisons = pool_run.comparisons.get(case_id, {})
        findings[case_id] = finding = _screened(result, series, judgement)
        if result.status != Status.OK:
            findings[case_id] = replace(finding, confirmed=bool(confirmed_failure(comparisons)))
            continue
        evidence[case_id] = ledger.evidence(result, series, comparisons, standing.get(case_id, []))
        met_last_good = series and series.good in comparisons and comparisons[series.good].row.ratio
        if series and series.status == Status.OK and not met_last_good:
            unpaired.append((result, series))
    _against_history(settings, store, ledger, unpaired, findings)

    judged_by_history = {result.case.case_id for result, _ in unpaired}
    for case_id, own in evidence.items():
        findings[case_id] = _with_evidence(findings[case_id], own, case_id in judged_by_history)
    return findings


def _against_history(
    settings: Settings,
    store: Store,
    ledger: Ledger,
    unpaired: list[tuple[Result, Series]],
    findings: dict[str, Finding],
) -> None:
    """Replace the findings of the series that are long enough to know their own noise."""
    runs, ids = ledger.runs[-_RUNS_RECALLED:], [series.series_id for _, series in unpaired]
    history = np.full((2, len(ids), len(runs)), np.nan, np.float32)
    values = ["median_us", "control_us"]
    for number, table in read_past(store, ledger, runs, ids, values):
        history[:, :, number] = [table[column].to_numpy() for column in values]
    for (result, _), times_us, controls_us in zip(unpaired, *history, strict=True):
        timed = np.flatnonzero(times_us > 0)
        if len(timed) + 1 >= FEWEST_RESULTS:
            step = judge_series(
                np.append(times_us[timed], result.median_us or np.nan),
                np.append(controls_us[timed], result.control_us or np.nan),
                settings.compare.threshold_for(result.case) / 100,
            )
            findings[result.case.case_id] = replace(
                findings[result.case.case_id],
                **asdict(step.judgement),
                baseline_us=step.before_us,
                baseline_run_id=runs[timed[step.last_before]],
            )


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
