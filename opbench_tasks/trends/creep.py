"""Finds the series whose time or peak memory has crept up in steps too small for an alert. Pure."""

import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opbench_tasks.base.cases import LABELS, CaseLabels
from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.compare.metrics import MetricResult, of_the_work
from opbench_tasks.compare.overall import Z_95, error_of, with_interval
from opbench_tasks.compare.rules import Rules
from opbench_tasks.track.alerts import AlertKind
from opbench_tasks.track.ledger import Ledger, Standing
from opbench_tasks.trends.least_squares import Numbers
from opbench_tasks.trends.lines import Lines, Relative

FOR_CREEP = (*LABELS, "testbed", "threads", "peak_bytes")
_FALSE_ALARMS = 0.005  # The chance of any in a report, for each build that it may start from.
_FEWEST_SDS = 3.5
_SETTLED_WITHIN_DAYS = 35  # An origin is checked every 30.
_FEWEST_RISES, _FEWEST_BYTES = 2, 1 << 14
_MOST_FALLEN = 0.25  # Of what it has risen by. A peak that wavers does not creep.


@dataclass(frozen=True, kw_only=True)
class Creep(CaseLabels):
    testbed: str
    of_memory: bool
    since_run: str
    ratio: float
    ratio_low: float | None = None
    ratio_high: float | None = None
    is_fresh: bool = True  # No recent summary has named it.

    @property
    def name(self) -> str:
        return f"{self.case_id}, {self.testbed}, {'memory' if self.of_memory else 'time'}"


def find_creeps(
    lines: Lines, days_ago: Numbers, ledger: Ledger, rules: Rules, series: int
) -> Iterator[Creep]:
    """`days_ago` is by row. `series` is how many the track has, each with its chance to mislead."""
    is_current = np.asarray(lines.rows["run_id"].take(lines.last)) == ledger.runs[-1]
    standing = ledger.standing()

    def described(line: int) -> tuple[dict[str, Any], CaseLabels, Standing]:
        [row] = lines.rows.select(list(FOR_CREEP)).slice(lines.last[line], 1).to_pylist()
        place = row["case_id"], row["testbed"], row["threads"]
        own = [pair for pair in standing.get(row["case_id"], ()) if pair[1].place == place]
        return row, CaseLabels(**{name: row[name] for name in LABELS}), own

    def run_of(row: int) -> str:
        return str(lines.rows["run_id"][row].as_py())

    # A build that has met its origin is known far better than those after it.
    is_settled = (lines.comparisons > 1) & (days_ago <= _SETTLED_WITHIN_DAYS)
    settled = np.maximum.reduceat(np.where(is_settled, np.arange(len(days_ago)), -1), lines.first)
    ends = np.where(settled < 0, lines.last, settled)
    found = lines.relative_to(ends)
    sds = max(_FEWEST_SDS, -statistics.NormalDist().inv_cdf(_FALSE_ALARMS / series))
    is_lower = (-found.log_ratio > sds * found.error) & (
        np.arange(len(days_ago)) < ends[lines.line]
    )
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

    for line, (ratio, first_rise) in _memory_growth(lines, rules).items():
        row, case, alerts = described(line)
        since_run = run_of(first_rise - 1)
        told = (m.joined_run for alert, m in alerts if alert.kind_for(m) == AlertKind.MEMORY)
        is_new = is_current[line] and max(told, default="") <= since_run
        if is_new and row["peak_bytes"] and row["peak_bytes"] * (1 - 1 / ratio) > _FEWEST_BYTES:
            yield Creep(
                **case.labels(),
                testbed=row["testbed"],
                of_memory=True,
                since_run=since_run,
                ratio=ratio,
            )


def _alerted_steps(alerts: Standing) -> Iterator[tuple[str, MetricResult]]:
    """Yield the run and the size of each step in the levels that an alert has told.

    Levels follow the kernel, so an alert for the launch alone has told none.
    """
    for alert, member in alerts:
        work = of_the_work(member.metric, member.metrics)
        if alert.kind_for(member) == AlertKind.SLOWER and work and work.verdict == Verdict.SLOWER:
            yield member.joined_run, work


def _clearest_rise(
    found: Relative, runs: NDArray[np.str_], alerted: list[tuple[str, MetricResult]], bound: float
) -> tuple[int, float, float]:
    """Return the start with the surest rise to the last level, that rise, and its error.

    A step past the bound is no part of a creep, and nor is what an alert has told.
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


def _memory_growth(lines: Lines, rules: Rules) -> Mapping[int, tuple[float, int]]:
    """By line that has grown: by how much, and the first row that rose."""
    steps = np.nan_to_num(np.diff(np.log(np.maximum(lines.values("peak_bytes"), 1)), prepend=0))
    steps[lines.first] = 0
    # A large rise is an alert's, and one at a seam may be the method's.
    steps[(steps > math.log1p(rules.memory_threshold_percent / 100)) | (lines.seams > 0)] = 0
    bound, growth = math.log1p(rules.threshold_percent / 100), {}
    for line in np.flatnonzero(np.add.reduceat(np.maximum(steps, 0), lines.first) > bound).tolist():
        own = steps[lines.first[line] : lines.last[line] + 1]
        heights = np.cumsum(own)
        start = len(own) - int(np.argmin(heights[::-1].round(9)))  # After its last lowest point.
        rises, falls = own[start:][own[start:] > 0], -own[start:][own[start:] < 0]
        is_steady = len(rises) >= _FEWEST_RISES and falls.sum() < _MOST_FALLEN * rises.sum()
        if is_steady and own[start:].sum() > bound:
            growth[line] = math.exp(own[start:].sum()), int(lines.first[line] + start)
    return growth
