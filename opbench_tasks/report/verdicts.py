"""Gives each result of a run the verdict of the best evidence that there is on it."""

from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np

from opbench_tasks.cases import Case
from opbench_tasks.report.findings import Finding
from opbench_tasks.report.screening import judge
from opbench_tasks.report.steps import FEWEST_RESULTS, judge_series
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.store import Store
from opbench_tasks.track.alerts import SIDE_EFFECTS
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.night import Night, Paired, Result, confirmed_failure
from opbench_tasks.track.series import Series
from opbench_tasks.track.snapshots import read_past

_RUNS_RECALLED = 365
_COMPARED = ("baseline_us", "ratio", "ratio_low", "ratio_high", "reason")


def judge_night(
    settings: Settings, store: Store, night: Night, ledger: Ledger
) -> dict[str, Finding]:
    """By case. The ledger is as it was before this run."""
    threshold, findings, unpaired = settings.report.threshold_percent / 100, {}, []
    for case_id, result in night.results.items():
        series, paired = ledger.series_of(result), night.paired.get(case_id, {})
        findings[case_id] = _against_the_last(result, series, threshold)
        if result.status != "ok":
            confirmed = confirmed_failure(paired) is not None
            findings[case_id] = replace(findings[case_id], confirmed=confirmed)
        elif series and series.status == "ok" and not _met_last_good(series, paired):
            unpaired.append((result, series))
    _against_history(settings, store, night, ledger, unpaired, findings)

    # A build may be as fast as an anchor, and yet slower than its lost predecessor.
    suspects = {r.case.case_id for r, _ in unpaired if findings[r.case.case_id].verdict == "slower"}
    for case_id, result in night.results.items():
        series = ledger.series_of(result)
        best = _best(night.paired.get(case_id, {}), series) if result.status == "ok" else None
        if best and (best.row.verdict == "slower" or case_id not in suspects):
            findings[case_id] = _from_comparison(findings[case_id], best, series)
    return findings


def _met_last_good(series: Series, paired: Mapping[str, Paired]) -> bool:
    return series.good in paired and paired[series.good].row.ratio is not None


def _against_history(
    settings: Settings,
    store: Store,
    night: Night,
    ledger: Ledger,
    unpaired: list[tuple[Result, Series]],
    findings: dict[str, Finding],
) -> None:
    """Replace the findings of the series that are long enough to know their own noise."""
    runs, ids = ledger.runs[-_RUNS_RECALLED:], [series.series_id for _, series in unpaired]
    history, values = (
        np.full((2, len(ids), len(runs)), np.nan, np.float32),
        ["median_us", "control_us"],
    )
    for number, table in read_past(store, night.plan.track, runs, ids, values, ledger.unreadable):
        history[:, :, number] = [table[column].to_numpy() for column in values]
    for (result, _), times_us, controls_us in zip(unpaired, *history, strict=True):
        nights = np.flatnonzero(times_us > 0)
        if len(nights) + 1 >= FEWEST_RESULTS:
            step = judge_series(
                np.append(times_us[nights], result.median_us or np.nan),
                np.append(controls_us[nights], result.control_us or np.nan),
                settings.compare.threshold_for(result.case) / 100,
            )
            findings[result.case.case_id] = replace(
                findings[result.case.case_id],
                **asdict(step.judgement),
                baseline_us=step.before_us,
                baseline_run_id=runs[nights[step.last_before]],
            )


def missing(case: Case, why: str) -> Finding:
    return replace(_bare(case), reason=why)


def _bare(case: Case) -> Finding:
    return Finding(**case.labels(), verdict="missing")


def _against_the_last(result: Result, series: Series | None, threshold: float) -> Finding:
    return replace(
        _bare(result.case),
        status=result.status,
        median_us=result.median_us,
        torch_version=result.build.torch_version,
        baseline_us=series.median_us if series else None,
        baseline_run_id=series.run_id if series else None,
        reason=result.error,
        **result.meanings,
        **asdict(judge(result, series, threshold)),
    )


def _best(paired: Mapping[str, Paired], series: Series | None) -> Paired | None:
    """A slowdown against the series' own builds; or else the comparison with the baseline."""
    own = [paired[key] for key in ((series.good, series.origin) if series else ()) if key in paired]
    named = [p for role in ("baseline", "anchor") for p in paired.values() if p.role == role]
    slower = [p for p in [*own, *named] if p.row.verdict == "slower"]
    plain = [p for p in named if p.role == "baseline"] + own + named
    return next((p for p in [*slower, *plain] if p.row.ratio), None)


def _from_comparison(finding: Finding, paired: Paired, series: Series | None) -> Finding:
    row = paired.row
    fixed = finding.verdict == "fixed" and row.verdict != "slower"
    runs = {series.origin: series.origin_run, series.good: series.good_run} if series else {}
    assert paired.baseline
    return replace(
        finding,
        verdict="fixed" if fixed else row.verdict,
        confirmed=row.verdict in ("slower", "faster", "same"),
        baseline=str(paired.baseline),
        baseline_run_id=runs.get(paired.baseline.key) or None,
        **{name: getattr(row, name) for name in (*_COMPARED, *SIDE_EFFECTS.values())},
    )
