"""Gives each result of a run its verdict. It changes neither the ledger nor the store.

There are two ways to a verdict. A paired comparison with an earlier build is preferred, and only
that can confirm a change. Without one, the result is judged from its series' history.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.report.history import EarlierResults, HistoryVerdict, judge_from_history
from opbench_tasks.report.suspicions import DescribeChanges, suspect_after
from opbench_tasks.settings.model import Settings
from opbench_tasks.track.alerts import AlertKind
from opbench_tasks.track.evidence import CaseEvidence
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import (
    BaselineComparison,
    PoolRun,
    Result,
    Role,
    version_after_edit,
)
from opbench_tasks.track.series import Series
from opbench_tasks.track.suspects import Suspect


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """The verdict on one result, and what it rests on."""

    result: Result
    evidence: CaseEvidence
    verdict: Verdict
    measured: BaselineComparison | None  # The paired comparison that gives the verdict, if any.
    from_history: HistoryVerdict | None  # The verdict from history, if one was needed.
    suspect: Suspect | None
    # The next two are copied into the `Finding`, and are described there.
    checked: bool
    edited_from_us: float | None
    disagreement: str | None  # How a variant's output differs from that of its reference.


def judge_pool_run(
    settings: Settings,
    pool_run: PoolRun,
    ledger: Ledger,
    earlier_results: Mapping[str, EarlierResults],
    describe_changes: DescribeChanges,
) -> Iterator[Judgement]:
    """Judge one pool's results against the ledger as it was before the run.

    `earlier_results` is by series id, and has the series that `unpaired_results` lists.
    """
    run_id, threshold = pool_run.plan.run_id, settings.report.threshold_percent / 100
    unpaired, accepted = unpaired_results(pool_run, ledger), ledger.last_accepted_before(run_id)
    history = judge_from_history(settings, unpaired, earlier_results, accepted)
    for result, evidence in _with_evidence(pool_run, ledger):
        from_history, suspect = history.get(result.case.case_id), None
        measured = _deciding_comparison(result, evidence, from_history)
        if result.status != Status.SKIPPED:
            earlier = ledger.unless_accepted(ledger.suspects.get(result.place), run_id)
            suspect = suspect_after(
                run_id, result, evidence, from_history, earlier, threshold, describe_changes
            )
        last, has_worked = ledger.latest_series.get(result.place), result.status == Status.OK
        yield Judgement(
            result=result,
            evidence=evidence,
            verdict=_verdict(result, evidence.series, measured, from_history),
            measured=measured,
            from_history=from_history,
            suspect=ledger.unless_accepted(suspect, run_id),
            checked=has_worked and _is_checked(result, evidence, last),
            edited_from_us=_time_before_an_edit(result, last) if has_worked else None,
            disagreement=pool_run.disagreements.get(result.case.case_id),
        )


def unpaired_results(pool_run: PoolRun, ledger: Ledger) -> list[tuple[Result, Series]]:
    """List the results that must be judged from history, each with its series."""
    # A baseline that may have run tonight's code can confirm a slowdown, but not rule one out.
    is_doubted = any(gap.doubts_baseline for gap in pool_run.gaps)
    return [
        (result, series)
        for result, evidence in _with_evidence(pool_run, ledger)
        if (series := evidence.series) and series.status == result.status == Status.OK
        if not evidence.has_met_last_good
        or (is_doubted and not evidence.new_change(AlertKind.SLOWER))
    ]


def _with_evidence(pool_run: PoolRun, ledger: Ledger) -> Iterator[tuple[Result, CaseEvidence]]:
    run_id, memberships = pool_run.plan.run_id, ledger.unrecovered_members()
    for case_id, result in pool_run.results.items():
        series, comparisons = ledger.series_in(run_id, result), pool_run.comparisons_of(case_id)
        alerts = memberships.get(case_id, [])
        yield result, ledger.evidence(result, series, comparisons, alerts, run_id)


def _deciding_comparison(
    result: Result, evidence: CaseEvidence, from_history: HistoryVerdict | None
) -> BaselineComparison | None:
    measured = evidence.deciding_comparison() if result.status == Status.OK else None
    # A build may be as fast as an anchor, and still be slower than a predecessor that is lost.
    if measured and from_history and from_history.verdict == Verdict.SLOWER:
        return measured if measured.row.verdict == Verdict.SLOWER else None
    return measured


def _verdict(
    result: Result,
    series: Series | None,
    measured: BaselineComparison | None,
    from_history: HistoryVerdict | None,
) -> Verdict:
    was_failing = series and series.status != Status.OK
    if result.status == Status.SKIPPED:
        return Verdict.SKIPPED
    if result.status != Status.OK:
        return Verdict.STILL_FAILING if was_failing else Verdict.NEWLY_FAILING
    if measured and (measured.row.verdict == Verdict.SLOWER or not was_failing):
        return measured.row.verdict
    if from_history:
        return from_history.verdict
    return Verdict.FIXED if was_failing else Verdict.NEW


def _is_checked(result: Result, evidence: CaseEvidence, last: Series | None) -> bool:
    """Say whether the result was timed beside its last good build, or comes from that build.

    A new series inherits the last good build of `last`, the case's previous series.
    """
    series, comparisons = evidence.series or last, evidence.comparisons
    if series and series.inputs is not None:
        one = comparisons.get(series.good)
        return result.build.is_known_to_be(series.good) or bool(one and one.row.is_compared)
    return any(one.role == Role.BASELINE and one.row.is_compared for one in comparisons.values())


def _time_before_an_edit(result: Result, last: Series | None) -> float | None:
    """Return the case's previous time, if an edit to its file has started a new series tonight."""
    version = version_after_edit(result.case.benchmark_version, result.file_digest or "")
    is_new = last and last.benchmark_version != result.benchmark_version == version
    return last.worked_us if last and is_new else None
