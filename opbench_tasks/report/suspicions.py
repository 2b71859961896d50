"""Decides whether a case is a suspect after a run: newly seen, or not yet settled."""

import math
from collections.abc import Callable
from dataclasses import replace

from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.compare.displacement import FAR, fastest_of_the_baseline
from opbench_tasks.compare.metrics import Metric
from opbench_tasks.report.history import HistoryVerdict
from opbench_tasks.track.evidence import CaseEvidence
from opbench_tasks.track.pool_run import Result, confirmed_failure
from opbench_tasks.track.series import is_lost
from opbench_tasks.track.suspects import Suspect
from opbench_tasks.track.usual import usual_times

DescribeChanges = Callable[[str, Result], str]  # What has changed outside the build since a run.


def suspect_after(
    run_id: str,
    result: Result,
    evidence: CaseEvidence,
    from_history: HistoryVerdict | None,
    earlier: Suspect | None,
    threshold: float,
    describe_changes: DescribeChanges,
) -> Suspect | None:
    """Return the case's suspect, if it has one. `threshold` is the one for unpaired times."""
    displaced = earlier if earlier and earlier.is_displaced else None
    if displaced or (earlier and _is_settled(earlier, result, evidence, threshold)):
        earlier = None
    suspect = _seen_in_comparisons(run_id, result, evidence)
    if not suspect and from_history and from_history.verdict == Verdict.SLOWER:
        seen = _seen_in_history(run_id, result, evidence, from_history, describe_changes)
        suspect = seen if _goes_beyond(seen, displaced or earlier, evidence, threshold) else None
    if earlier:
        suspect = _carried_on(earlier, suspect, run_id, result, evidence)
    # A case has one suspect at a time. A displaced one gives way to one that can be measured, and
    # is found again afterwards, because the usual time does not move while a case is a suspect.
    if not suspect or (displaced and suspect.ratio and not suspect.good_can_run):
        return _displaced(run_id, result, evidence, displaced, describe_changes) or suspect
    return suspect


def _seen_in_comparisons(run_id: str, result: Result, evidence: CaseEvidence) -> Suspect | None:
    """Make a suspect of a slowdown or failure that a paired comparison has left unconfirmed."""
    series, comparisons = evidence.series, evidence.comparisons
    if result.status != Status.OK:
        rows = [one.row for one in comparisons.values() if one.row.is_suspect]
        if not rows or confirmed_failure(comparisons):
            return None
        good, good_run = (series.good, series.good_run) if series else ("", "")
        suspect = Suspect.first_seen(result, run_id)
        return replace(suspect, why=rows[-1].reason or "", good=good, good_run=good_run)
    if not (one := evidence.suspected_slowdown()):
        return None
    return replace(
        Suspect.first_seen(result, run_id),
        why=one.row.reason or "",
        good=one.key,
        good_run=evidence.own_builds.get(one.key, ""),
        good_can_run=True,
        is_of_the_launch=one.row.of_its_work().metric != one.row.metric,
        before_us=one.row.baseline_us,
        before_control_us=result.control_us,
        ratio=one.row.ratio,
        ratio_low=one.row.ratio_low,
        ratio_high=one.row.ratio_high,
    )


def _seen_in_history(
    run_id: str,
    result: Result,
    evidence: CaseEvidence,
    found: HistoryVerdict,
    describe_changes: DescribeChanges,
) -> Suspect:
    """Make a suspect of a result that is slower than usual, and say why it is unconfirmed."""
    series = evidence.series
    assert series
    good, good_run = series.good, found.before_run
    why = "the earlier build was not run beside it"
    can_run = evidence.can_run_last_good and good != result.build.key
    if result.build.is_known_to_be(good):
        good, why = "", "the build is unchanged, so no earlier one can confirm it"
    elif evidence.has_met_last_good:
        good, why = "", "its baseline may have run the same new code"
    elif tried := evidence.comparisons.get(good):
        why = tried.row.reason or tried.row.verdict
        why = f"the baseline failed: {why}" if tried.row.verdict == Verdict.BASELINE_FAILED else why
        can_run = can_run and not is_lost(tried.row, series.good_run, run_id)
    return replace(
        Suspect.first_seen(result, run_id),
        why=why if good else f"{why}, and {describe_changes(good_run, result)}",
        good=good,
        good_run=good_run,
        good_can_run=bool(good) and can_run,
        before_us=found.before_us,
        before_control_us=found.before_control_us,
        ratio=found.ratio,
        ratio_low=found.ratio_low,
        ratio_high=found.ratio_high,
    )


def _goes_beyond(
    seen: Suspect, earlier: Suspect | None, evidence: CaseEvidence, threshold: float
) -> bool:
    """Say whether history shows more than the slowdown that the case is already suspected of."""
    if not (earlier and earlier.ratio) or earlier.is_of_the_launch:
        return True
    usual_us = seen.before_us or 1
    suspected_us = (earlier.before_us or usual_us) * earlier.ratio
    if (series := evidence.series) and (series.paired_run or "") > earlier.began_run:
        # The time may have risen since by a measured step, which has its own alert.
        suspected_us = max(suspected_us, series.median_us or 0)
    return usual_us * (seen.ratio_low or 0) > suspected_us * (1 + threshold)


def _displaced(
    run_id: str,
    result: Result,
    evidence: CaseEvidence,
    earlier: Suspect | None,
    describe_changes: DescribeChanges,
) -> Suspect | None:
    """Make a suspect of a case whose earlier build now takes far longer than its usual time.

    The cause is then outside the build, and slows both sides alike, so no ratio shows it. An
    `earlier` suspect of this kind stays until half of its slowdown is gone.
    """
    series = evidence.series
    usual = series and usual_times(series, result)
    fastest_us, typical_us = _tonights_times_of_the_usual_build(result, evidence)
    if not (series and usual and fastest_us):
        return earlier and replace(earlier, seen_run=run_id, is_abandoned=False)
    if earlier:  # A night on which the whole machine is slow must not settle the suspect.
        usual = replace(usual, control_ratio=1)
    if not (metric := usual.exceeded(fastest_us, math.sqrt(FAR) if earlier else FAR)):
        return None
    ratio, is_launch = typical_us[metric] / (usual.of(metric) or 1), metric == Metric.LAUNCH
    if earlier and ratio < FAR * (earlier.ratio or 1):
        return replace(earlier, seen_run=run_id, is_abandoned=False, ratio=ratio)
    # A further step gets a new `began_run`, so that accepting an earlier run does not accept it.
    good_run, verb = series.usual_run or series.run_id, "launches" if is_launch else "runs"
    return replace(
        Suspect.first_seen(result, run_id),
        why=f"the baseline {verb} as slowly, and {describe_changes(good_run, result)}",
        since_run=earlier.since_run if earlier else run_id,
        good_run=good_run,
        is_displaced=True,
        is_of_the_launch=is_launch,
        ratio=ratio,
    )


def _tonights_times_of_the_usual_build(
    result: Result, evidence: CaseEvidence
) -> tuple[dict[Metric, float], dict[Metric, float]]:
    """Return, by metric, that build's time in its fastest process, and in a typical one."""
    key = (evidence.series and evidence.series.usual_build) or ""
    if (one := evidence.comparisons.get(key)) and one.row.is_compared:
        typical_us = {own.metric: own.baseline_us or 0 for own in one.row.metrics}
        return fastest_of_the_baseline(one.row.metrics), typical_us
    if not (result.median_us and result.build.is_known_to_be(key)):
        return {}, {}
    launch_us = {Metric.LAUNCH: result.launch_us} if result.launch_us else {}
    fastest_us = min(result.processes_us, default=result.median_us)
    return {Metric.TYPICAL: fastest_us} | launch_us, {Metric.TYPICAL: result.median_us} | launch_us


def _carried_on(
    earlier: Suspect, seen: Suspect | None, run_id: str, result: Result, evidence: CaseEvidence
) -> Suspect:
    """Combine a suspect that is not settled with what has been `seen` tonight."""
    is_measured = evidence.suspected_slowdown()
    if seen and seen.good == earlier.good and (is_measured or not earlier.ratio):
        return replace(seen, since_run=earlier.since_run, began_run=earlier.began_run)
    if seen and seen.ratio and not earlier.ratio:
        return seen
    suspect = replace(earlier, seen_run=run_id, is_abandoned=False)
    if seen and seen.ratio and not earlier.good_can_run:
        # This is a further step, which accepting an earlier run must not accept.
        suspect = replace(suspect, began_run=run_id)
        if seen.series_key == earlier.series_key and not earlier.is_of_the_launch:
            suspect = _with_ratio_of(seen, suspect)
    time_us = _suspected_time(suspect, result)
    if suspect.series_key != result.series_key and suspect.ratio and time_us:
        # A new series starts with the slowdown in it, and must speed up by as much to settle it.
        suspect = replace(
            suspect,
            series_key=result.series_key,
            before_us=time_us / suspect.ratio,
            before_control_us=result.control_us,
        )
    if one := evidence.comparisons.get(suspect.good):
        can_run = not is_lost(one.row, suspect.good_run, run_id)
        return replace(suspect, why=one.row.reason or suspect.why, good_can_run=can_run)
    return suspect


def _with_ratio_of(seen: Suspect, suspect: Suspect) -> Suspect:
    """Give the suspect the ratio of the time that was `seen` to its own time before."""
    scale = (seen.before_us or 1) / (suspect.before_us or seen.before_us or 1)
    ratio, low, high = (
        own and own * scale for own in (seen.ratio, seen.ratio_low, seen.ratio_high)
    )
    return replace(suspect, ratio=ratio, ratio_low=low, ratio_high=high)


def _is_settled(suspect: Suspect, result: Result, evidence: CaseEvidence, threshold: float) -> bool:
    """Say whether tonight clears the suspect. The ledger drops one that becomes an alert."""
    if result.status != Status.OK or not (suspect.ratio and suspect.before_us):
        return result.status == Status.OK
    if (one := evidence.comparisons.get(suspect.good)) and one.row.is_compared:
        is_smaller = (one.row.ratio_high or math.inf) < (suspect.ratio_low or 0)
        is_open = one.row.verdict == Verdict.INCONCLUSIVE
        return one.row.verdict in (Verdict.SAME, Verdict.FASTER) or (is_open and is_smaller)
    if suspect.good_can_run and suspect.good == result.build.key:
        return True
    if suspect.series_key != result.series_key:  # The times of two series are not comparable.
        return False
    machine = min(
        1, (result.control_us or 1) / (suspect.before_control_us or result.control_us or 1)
    )
    ratio = (_suspected_time(suspect, result) or math.inf) / suspect.before_us / machine
    return ratio < min(math.sqrt(suspect.ratio), 1 + threshold)


def _suspected_time(suspect: Suspect, result: Result) -> float | None:
    return result.launch_us if suspect.is_of_the_launch else result.median_us
