"""Detects creeps: changes that add up over many builds, in steps too small for an alert.

A creep in time is read from the levels, which confirm nothing. As soon as a level has moved by the
threshold since the series' origin, the case is nominated for a paired comparison with the origin,
and only that comparison opens an alert. A clear rise that no alert covers is named in the report.
"""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opbench_tasks.base.cases import LABELS, CaseLabels
from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.metrics import MetricResult, of_the_work
from opbench_tasks.compare.overall import Z_95, error_of, with_interval
from opbench_tasks.compare.rules import Rules
from opbench_tasks.track.alerts import AlertKind
from opbench_tasks.track.ledger import Ledger, Memberships
from opbench_tasks.trends.least_squares import Numbers
from opbench_tasks.trends.lines import Lines, Relative

FOR_CREEP = (*LABELS, "testbed", "threads", "peak_bytes")
_FALSE_ALARMS = 0.005  # The chance of any false creep in a report, for each build it may start at.
_FEWEST_SDS = 3.5
_ORIGIN_CHECKED_WITHIN_DAYS = 35  # An origin is compared with every 30 days.
_FEWEST_RISES, _FEWEST_BYTES = 2, 1 << 14
_MOST_FALLEN = 0.25  # Peak memory that falls by this share of its rises only fluctuates.


@dataclass(frozen=True, kw_only=True)
class Creep(CaseLabels):
    testbed: str
    of_memory: bool
    since_run: str
    ratio: float
    ratio_low: float | None = None
    ratio_high: float | None = None
    is_fresh: bool = True  # No recent summary has named this creep.

    @property
    def name(self) -> str:
        return f"{self.case_id}, {self.testbed}, {'memory' if self.of_memory else 'time'}"


def is_nominated(log_level: float, tonight: Comparison) -> bool:
    """Say whether a case must be compared with its origin, because small changes have added up.

    `log_level` is that of the last good build relative to the origin, and `tonight` compares with
    the last good build. A level of NaN is unknown, and then only measuring can rule out a creep.
    """
    work = tonight.of_its_work()
    change = abs(log_level + math.log(work.ratio or 1))
    return math.isnan(change) or change > math.log1p(work.threshold_percent / 100)


def find_creeps(lines: Lines, days_ago: Numbers, ledger: Ledger, rules: Rules) -> Iterator[Creep]:
    """Yield the creeps among the lines of the ledger's last run. `days_ago` is each row's age."""
    is_current = np.asarray(lines.rows["run_id"].take(lines.last)) == ledger.runs[-1]
    memberships = ledger.unrecovered_members()

    def described(line: int) -> tuple[dict[str, Any], CaseLabels, Memberships]:
        [row] = lines.rows.select(list(FOR_CREEP)).slice(lines.last[line], 1).to_pylist()
        place = row["case_id"], row["testbed"], row["threads"]
        own = [pair for pair in memberships.get(row["case_id"], ()) if pair[1].place == place]
        return row, CaseLabels(**{name: row[name] for name in LABELS}), own

    # A rise is measured up to the last build that was compared with its origin, if that is recent.
    # The level of such a build is far more precise than the levels after it.
    row_numbers = np.arange(len(days_ago))
    is_precise = (lines.comparisons > 1) & (days_ago <= _ORIGIN_CHECKED_WITHIN_DAYS)
    precise = np.maximum.reduceat(np.where(is_precise, row_numbers, -1), lines.first)
    ends = np.where(precise < 0, lines.last, precise)
    found = lines.relative_to(ends)
    false_alarms = _FALSE_ALARMS / max(1, len(ledger.latest_series))  # Bonferroni's correction.
    sds = max(_FEWEST_SDS, -statistics.NormalDist().inv_cdf(false_alarms))
    is_lower = (-found.log_ratio > sds * found.error) & (row_numbers < ends[lines.line])
    for line in np.flatnonzero(is_current & np.logical_or.reduceat(is_lower, lines.first)).tolist():
        row, case, alerts = described(line)
        rows = np.arange(lines.first[line], ends[line] + 1)
        steps = [*_alerted_steps(alerts)]
        runs = np.asarray(lines.rows["run_id"].take(rows), str)
        bound, last = math.log1p(rules.threshold_for(case) / 100), lines.last[line]
        own = Relative(found.log_ratio[rows], found.error[rows])
        start, rise, error = _clearest_rise(own, runs, steps, bound)
        at_most_now = rise + found.log_ratio[last] + Z_95 * found.error[last]
        suspect = ledger.suspects.get((case.case_id, row["testbed"], row["threads"]))
        is_suspect = suspect and not suspect.is_of_the_launch
        if rise > max(bound, sds * error) and at_most_now > bound and not is_suspect:
            ratio, low, high = with_interval(rise, error)
            yield Creep(
                **case.labels(),
                testbed=row["testbed"],
                of_memory=False,
                since_run=str(runs[start]),
                ratio=ratio,
                ratio_low=low,
                ratio_high=high,
            )

    for line, ratio, first_rise in _memory_growth(lines, rules):
        row, case, alerts = described(line)
        since_run = str(lines.rows["run_id"][first_rise - 1].as_py())
        alerted = (m.joined_run for alert, m in alerts if alert.kind_for(m) == AlertKind.MEMORY)
        is_new = is_current[line] and max(alerted, default="") <= since_run
        if is_new and row["peak_bytes"] and row["peak_bytes"] * (1 - 1 / ratio) > _FEWEST_BYTES:
            yield Creep(
                **case.labels(),
                testbed=row["testbed"],
                of_memory=True,
                since_run=since_run,
                ratio=ratio,
            )


def _alerted_steps(alerts: Memberships) -> Iterator[tuple[str, MetricResult]]:
    """Yield the run and the size of each step in the levels that an alert covers.

    Levels follow the kernel, so an alert for the launch alone covers no step.
    """
    for alert, member in alerts:
        work = of_the_work(member.metric, member.metrics)
        if alert.kind_for(member) == AlertKind.SLOWER and work and work.verdict == Verdict.SLOWER:
            yield member.joined_run, work


def _clearest_rise(
    found: Relative, runs: NDArray[np.str_], alerted: list[tuple[str, MetricResult]], bound: float
) -> tuple[int, float, float]:
    """Return the row from which the level has risen most significantly, the rise, and its error.

    The rise leaves out each single step that is larger than `bound`, or that an alert covers.
    """
    steps = np.nan_to_num(np.diff(found.log_ratio))
    steps, variances = np.where(steps > bound, steps, 0), found.error**2
    for run_id, step in alerted:
        if 0 < (first_bad := int(np.searchsorted(runs, run_id))) < len(runs):
            steps[first_bad - 1] = max(steps[first_bad - 1], math.log(step.ratio or 1))
            variances[:first_bad] += (error_of(step) or 0) ** 2
    rises, errors = (
        -found.log_ratio - np.append(np.cumsum(steps[::-1])[::-1], 0),
        np.sqrt(variances),
    )
    best = int(np.argmax(np.divide(rises, errors, out=np.zeros(len(rises)), where=errors > 0)))
    return best, float(rises[best]), float(errors[best])


def _memory_growth(lines: Lines, rules: Rules) -> Iterator[tuple[int, float, int]]:
    """Yield each line whose peak memory has grown steadily, the ratio, and the first risen row."""
    steps = np.nan_to_num(np.diff(np.log(np.maximum(lines.values("peak_bytes"), 1)), prepend=0))
    steps[lines.first] = 0
    # A large rise opens an alert, and a rise at a seam may come from the new method.
    steps[(steps > math.log1p(rules.memory_threshold_percent / 100)) | (lines.seams > 0)] = 0
    bound = math.log1p(rules.threshold_percent / 100)
    for line in np.flatnonzero(np.add.reduceat(np.maximum(steps, 0), lines.first) > bound).tolist():
        own = steps[lines.first[line] : lines.last[line] + 1]
        heights = np.cumsum(own)
        start = len(own) - int(np.argmin(heights[::-1].round(9)))  # After its last lowest point.
        rises, falls = own[start:][own[start:] > 0], -own[start:][own[start:] < 0]
        is_steady = len(rises) >= _FEWEST_RISES and falls.sum() < _MOST_FALLEN * rises.sum()
        if is_steady and own[start:].sum() > bound:
            yield line, math.exp(own[start:].sum()), int(lines.first[line] + start)
