"""Which builds vouch for a series, and how a night's comparisons move them on. Pure.

A series' chain of `same` verdicts leads from its `origin` build to its last `good` one. A night
that does not extend the chain leaves it as it is, and the next night is compared with its end.
"""

import math
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from opbench_probe.base.protocol import digest
from opbench_tasks.base.cases import CaseLabels
from opbench_tasks.base.verdicts import CHANGED, DECIDED, Reason, Status, Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.store.records import run_time
from opbench_tasks.targets.builds import Build
from opbench_tasks.track.pool_run import Comparisons, Result

# After this long an origin is checked and renewed, and a series that has stopped lets go of its
# builds. That bounds the number of builds that a worker must keep.
_REMEMBERED_FOR = timedelta(days=30)
# Until a check rules out a rise of this share of the threshold, an origin is kept and checked each
# week, so that a slow creep has the time to show.
_RULED_OUT, _CHECKED_EVERY, _KEPT_AT_MOST = 0.6, timedelta(days=6.5), timedelta(days=90)


@dataclass(frozen=True, kw_only=True)
class Series(CaseLabels):
    series_id: str
    series_key: str
    inputs: str | None  # None until the case has worked.
    # Builds, by key, and the runs in which they were timed.
    good: str  # The last good one.
    good_run: str
    origin: str
    origin_run: str
    drift: float = 0.0  # The log of the ratio of `good` to `origin`.
    worked: bool  # Since its last alert for failing.
    # Its last result.
    run_id: str
    status: Status
    median_us: float | None
    launch_us: float | None = None
    control_us: float | None
    processes_us: list[float]
    pool: str
    testbed: str
    threads: int
    build: str
    benchmark_version: str | None = None
    worked_us: float | None = None  # Its time when it last worked,
    file_digest: str | None = None  # and the digest of its benchmark file then.
    paired_run: str | None = None  # The last that timed it beside its last good build.
    origin_kept_run: str | None = None  # The last that found it due for renewal, and kept it.
    # What `good` usually takes: see usual.py.
    usual_us: float | None = None
    usual_launch_us: float | None = None
    usual_control_us: float | None = None

    @property
    def waits_since(self) -> str:
        """The run after which no build has become its last good one."""
        return self.good_run or self.origin_run


def begin_series(result: Result, baseline: str | None, run_id: str) -> Series:
    """Start a series at the baseline, so that tonight's slowdown is not taken for its normal."""
    return Series(
        series_id=digest(result.series_key, result.inputs),
        series_key=result.series_key,
        inputs=result.inputs,
        good=baseline or result.build.key,
        good_run="" if baseline else run_id,
        origin=baseline or result.build.key,
        origin_run="" if baseline else run_id,
        worked=result.status == Status.OK,
        worked_us=result.median_us,
        file_digest=result.file_digest,
        **_latest(result, run_id),
    )


def with_result(series: Series, result: Result, run_id: str, paired: bool) -> Series:
    if result.status == Status.OK:
        series = replace(
            series, worked=True, worked_us=result.median_us, file_digest=result.file_digest
        )
    paired_run = run_id if paired else series.paired_run
    return replace(series, paired_run=paired_run, **_latest(result, run_id))


def level_of(series: Series, comparisons: Comparisons) -> float | None:
    """Return tonight's time over that of the origin, if a comparison with a verdict tells it."""
    for key, log_level in (series.origin, 0.0), (series.good, series.drift):
        if (one := comparisons.get(key)) and one.row.verdict in DECIDED and one.row.ratio:
            return math.exp(log_level) * one.row.ratio
    return None


def _latest(result: Result, run_id: str) -> dict[str, Any]:
    own = ("status", "median_us", "control_us", "processes_us", "pool", "testbed", "threads")
    named: dict[str, Any] = {"run_id": run_id, "build": str(result.build), **result.case.labels()}
    named |= {"benchmark_version": result.benchmark_version, "launch_us": result.launch_us}
    return {name: getattr(result, name) for name in own} | named


def origin_is_due(series: Series, comparisons: Comparisons, run_id: str) -> bool:
    """Whether tonight's build must meet the origin itself: a chain's errors add up too."""
    step = comparisons[series.good].row if series.good in comparisons else None
    if not (step and step.ratio) or step.verdict in CHANGED:
        return False
    crept = abs(series.drift + math.log(step.ratio)) > math.log1p(step.threshold_percent / 100)
    return crept or _origin_has_expired(series, run_id)


def _origin_has_expired(series: Series, run_id: str) -> bool:
    kept_run = series.origin_kept_run
    is_resting = kept_run and run_time(run_id) - run_time(kept_run) < _CHECKED_EVERY
    return is_expired(series.origin_run, run_id) and not is_resting


def restart_series(series: Series, tonight: Build, run_id: str) -> Series:
    key = tonight.key
    return replace(series, good=key, good_run=run_id, origin=key, origin_run=run_id, drift=0.0)


def advance_series(
    series: Series,
    good: Build,
    tonight: Build,
    comparisons: Comparisons,
    run_id: str,
    is_suspect: bool,
    is_released: bool,
) -> Series:
    """The series after a night on which its case worked, and raised no alert.

    It `is_released` if the owner has given up waiting for its last good build.
    """
    moved_on = replace(series, good=tonight.key, good_run=run_id)
    restarted = restart_series(series, tonight, run_id)
    waiting = replace(series, origin_run=series.origin_run or run_id)
    if series.good == tonight.key:
        return moved_on
    step, whole = (
        comparisons[k].row if k in comparisons else None for k in (series.good, series.origin)
    )
    if step is None or may_run_later(step):
        return waiting if good.runs_beside(tonight.target) and not is_released else restarted
    if any(row and row.verdict in CHANGED for row in (step, whole)):
        return restarted
    if is_lost(step, series.good_run, run_id):
        return restarted
    if step.verdict != Verdict.SAME:
        # Noise may never decide it. It moves on in the end, unless it looks slower.
        looks_slower = is_suspect or (step.ratio or math.inf) > 1 + step.threshold_percent / 100
        is_over = is_expired(series.waits_since, run_id) and not looks_slower
        return restarted if is_over or (is_released and not step.ratio) else waiting
    if whole and is_lost(whole, series.origin_run, run_id):
        return restarted
    if whole is None or not whole.ratio:
        return replace(moved_on, drift=series.drift + math.log(step.ratio or 1))
    if whole.verdict == Verdict.SAME and _origin_has_expired(series, run_id):
        is_young = run_time(run_id) - run_time(series.origin_run) < _KEPT_AT_MOST
        may_creep = (whole.ratio_high or 1) > 1 + _RULED_OUT * whole.threshold_percent / 100
        if not (is_young and may_creep):
            return restarted
        moved_on = replace(moved_on, origin_kept_run=run_id)
    return replace(moved_on, drift=math.log(whole.ratio), origin_run=series.origin_run or run_id)


def may_run_later(row: Comparison) -> bool:
    """Whether that baseline could not be had tonight, and yet is not known to be gone."""
    return row.reason_code == Reason.BUILD_UNAVAILABLE


def is_lost(row: Comparison, timed_in: str, run_id: str) -> bool:
    """Whether that baseline is of no more use. An install that failed may work tomorrow."""
    if row.verdict == Verdict.NO_BASELINE:
        return row.reason_code == Reason.BUILD_REPLACED or is_expired(timed_in, run_id)
    return row.verdict in (Verdict.BASELINE_FAILED, Verdict.SKIPPED)


def is_expired(then: str, now: str) -> bool:
    return bool(then) and run_time(now) - run_time(then) > _REMEMBERED_FOR
