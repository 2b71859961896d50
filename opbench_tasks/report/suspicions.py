"""Decides which of a run's cases are suspects after it: those newly seen, and those unsettled."""

import math
from dataclasses import replace

from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.report.findings import Finding
from opbench_tasks.track.evidence import Evidence
from opbench_tasks.track.pool_run import Result, confirmed_failure
from opbench_tasks.track.series import is_lost
from opbench_tasks.track.suspects import Suspect


def suspect_after(
    run_id: str,
    result: Result,
    evidence: Evidence,
    by_history: Finding | None,
    began_run: str,
    earlier: Suspect | None,
    threshold: float,
) -> Suspect | None:
    """Return the case's suspect, if it has one. `threshold` is that for times taken apart."""
    if earlier and _is_settled(earlier, result, evidence, threshold):
        earlier = None
    seen = _seen(run_id, result, evidence, by_history)
    seen = seen and replace(seen, began_run=began_run)
    if not earlier:
        return seen
    if seen and seen.good == earlier.good and (evidence.suspicion() or not earlier.ratio):
        return replace(seen, since_run=earlier.since_run, began_run=earlier.began_run)
    if seen and seen.ratio and not earlier.ratio:
        return seen
    if seen and seen.ratio and not earlier.good_can_run:  # No accept covers a further step.
        earlier = replace(earlier, began_run=max(earlier.began_run, seen.began_run))
    earlier = replace(earlier, seen_run=run_id, is_abandoned=False)
    time_us = _time_of(earlier, result)
    if earlier.series_key != result.series_key and earlier.ratio and time_us:
        # A new series starts with the slowdown in it, and must come back by as much.
        earlier = replace(
            earlier,
            series_key=result.series_key,
            before_us=time_us / earlier.ratio,
            before_control_us=result.control_us,
        )
    if one := evidence.comparisons.get(earlier.good):
        can_run = not is_lost(one.row, earlier.good_run, run_id)
        return replace(earlier, why=one.row.reason or earlier.why, good_can_run=can_run)
    return earlier


def _time_of(suspect: Suspect, result: Result) -> float | None:
    return result.launch_us if suspect.is_of_the_launch else result.median_us


def _seen(
    run_id: str, result: Result, evidence: Evidence, by_history: Finding | None
) -> Suspect | None:
    series, comparisons = evidence.series, evidence.comparisons
    suspect = Suspect.first_seen(result, run_id)
    suspect = replace(suspect, good=series.good, good_run=series.good_run) if series else suspect
    if result.status != Status.OK:
        rows = [one.row for one in comparisons.values() if one.row.is_suspect]
        is_open = rows and not confirmed_failure(comparisons)
        return replace(suspect, why=rows[-1].reason or "") if is_open else None
    if one := evidence.suspicion():
        return replace(
            suspect,
            why=one.row.reason or "",
            good=one.key,
            good_run=evidence.own_builds.get(one.key, ""),
            good_can_run=True,
            is_of_the_launch=one.row.of_its_work().metric != one.row.metric,
            before_us=one.row.baseline_us,
            before_control_us=result.control_us,
            **{name: getattr(one.row, name) for name in ("ratio", "ratio_low", "ratio_high")},
        )
    if not (series and by_history and by_history.verdict == Verdict.SLOWER):
        return None
    good, why = series.good, "the earlier build was not run beside it"
    can_run = evidence.can_run_last_good and good != result.build.key
    if result.build.is_known_to_be(series.good):
        good, why = "", "the build is unchanged, so no earlier one can confirm it"
    elif evidence.has_met_last_good:
        good, why = "", "its baseline may have run the same new code"
    elif tried := comparisons.get(series.good):
        why = tried.row.reason or tried.row.verdict
        why = f"the baseline failed: {why}" if tried.row.verdict == Verdict.BASELINE_FAILED else why
        can_run = can_run and not is_lost(tried.row, series.good_run, run_id)
    return replace(
        suspect,
        why=why,
        good_run=by_history.baseline_run_id or series.run_id,
        good=good,
        good_can_run=bool(good) and can_run,
        before_us=by_history.baseline_us,
        before_control_us=series.control_us,
        **{name: getattr(by_history, name) for name in ("ratio", "ratio_low", "ratio_high")},
    )


def _is_settled(suspect: Suspect, result: Result, evidence: Evidence, threshold: float) -> bool:
    """One that is confirmed stands until the ledger has an alert for it."""
    if result.status != Status.OK or not (suspect.ratio and suspect.before_us):
        return result.status == Status.OK
    if (one := evidence.comparisons.get(suspect.good)) and one.row.is_compared:
        is_smaller = (one.row.ratio_high or math.inf) < (suspect.ratio_low or 0)
        is_open = one.row.verdict == Verdict.INCONCLUSIVE
        return one.row.verdict in (Verdict.SAME, Verdict.FASTER) or (is_open and is_smaller)
    if suspect.good_can_run and suspect.good == result.build.key:
        return True
    if suspect.series_key != result.series_key:  # Its times are no longer comparable.
        return False
    machine = min(
        1, (result.control_us or 1) / (suspect.before_control_us or result.control_us or 1)
    )
    ratio = (_time_of(suspect, result) or math.inf) / suspect.before_us / machine
    return ratio < min(math.sqrt(suspect.ratio), 1 + threshold)
