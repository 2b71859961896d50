"""Compares two sets of stored results, case by case, for `opbench diff`.

Each case uses the best evidence available: a side-by-side comparison of the two builds, else a
chain of such comparisons (their levels), else only the two times.
"""

import bisect
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from opbench_tasks.base.errors import UsageError
from opbench_tasks.base.verdicts import Reason, Status, Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.overall import with_interval
from opbench_tasks.compare.unpaired import judge_unpaired
from opbench_tasks.report.history import margins_between_processes
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.store import Store
from opbench_tasks.summary.devices import name_without_device
from opbench_tasks.tools.analysis.diff_sides import Side, Timed
from opbench_tasks.trends.lines import NEEDED
from opbench_tasks.trends.pairs import counted_runs, read_lines

# How many runs before and after the two sides are searched for linking comparisons.
_NEARBY_RUNS = 40
_Row = tuple[str, str, str]  # A run, a pool and a case.


class CaseDiff(NamedTuple):
    """A case that both sides have timed."""

    row: Comparison
    old: Timed
    new: Timed


@dataclass(frozen=True)
class Diff:
    before: Side
    after: Side
    paired: list[CaseDiff]
    only_times: list[CaseDiff]
    others: list[Comparison]  # Cases that failed, or that only one side has.

    def as_rows(self) -> list[dict[str, object]]:
        sides = {"baseline": self.before.title, "candidate": self.after.title}
        timed = [
            case.row.as_row() | sides | {"paired": flag, "timer": case.new.time_columns["timer"]}
            for cases, flag in ((self.paired, True), (self.only_times, False))
            for case in cases
        ]
        return timed + [row.as_row() | sides | {"paired": False} for row in self.others]


def rows_of(cases: list[CaseDiff]) -> list[Comparison]:
    return [case.row for case in cases]


def includes_launches(old: Timed, new: Timed) -> bool:
    """A kernel alone does not compare with a whole call, such as the CPU's, or with a launch."""
    return old.times.kind != new.times.kind


def diff(settings: Settings, store: Store, before: Side, after: Side) -> Diff:
    matches = list(_matched(before, after))
    if not any(old and new for old, new in matches):
        raise UsageError(f"{before.title} and {after.title} have no case in common")
    links = {} if after.within_a_run else _links(store, before, after)
    found, unpaired = Diff(before, after, [], [], []), []
    for old, new in matches:
        case = (new or old).result.case  # type: ignore[union-attr]
        old_us, new_us = (one.result.median_us if one else None for one in (old, new))
        threshold = settings.compare.threshold_for(case)
        row = Comparison(
            **case.labels(), threshold_percent=threshold, baseline_us=old_us, candidate_us=new_us
        )
        if not (old and new and old_us and new_us):
            found.others.append(_without_a_ratio(row, old, new))
        elif not after.within_a_run and (direct := _side_by_side(old, new)):
            found.paired.append(CaseDiff(direct, old, new))
        elif link := links.get((old.run_id, _row_of(new))):
            row = _from_levels(row, *link, settings.compare.alpha(len(matches)))
            found.paired.append(CaseDiff(row, old, new))
        else:
            unpaired.append(CaseDiff(row, old, new))
    found.only_times.extend(_by_times(unpaired, settings.report.threshold_percent))
    return found


def _side_by_side(old: Timed, new: Timed) -> Comparison | None:
    """Return the stored comparison of the two builds, if they were timed side by side."""
    direct = new.comparisons.get(old.result.build.key)
    is_another = old.result.build.key != new.result.build.key
    return direct.row if direct and direct.row.ratio and is_another else None


def _row_of(one: Timed) -> _Row:
    return one.run_id, one.result.pool, one.result.case.case_id


def _matched(before: Side, after: Side) -> Iterator[tuple[Timed | None, Timed | None]]:
    """Pair each result with the same case's on the other side, preferably of the same pool."""

    def identity(one: Timed) -> Hashable:
        case = one.result.case
        if not after.within_a_run:
            return case.case_id
        params = tuple(pair for pair in case.params.items() if pair[0] != "device")
        other = case.mode if after.within_a_run == "testbed" else (one.result.pool, case.device)
        name = name_without_device(case.case_name, [case.device])
        return name, case.file, case.direction, params, other

    groups: dict[Hashable, tuple[list[Timed], list[Timed]]] = defaultdict(lambda: ([], []))
    for number, side in enumerate([before, after]):
        for one in side.timed:
            groups[identity(one)][number].append(one)
    for olds, news in groups.values():
        for new in sorted(news, key=lambda n: all(o.result.pool != n.result.pool for o in olds)):
            old = min(olds, key=lambda old: old.result.pool != new.result.pool, default=None)
            olds[:] = [other for other in olds if other is not old]
            yield old, new
        yield from ((old, None) for old in olds)


def _links(store: Store, before: Side, after: Side) -> dict[tuple[str, _Row], tuple[float, float]]:
    """Estimate ratios from chains of side-by-side comparisons.

    The keys are the first side's run id and the second side's row. The values are the log of the
    ratio, and its standard error.
    """
    both = [*before.timed, *after.timed]
    runs = counted_runs(store, sorted({one.track for one in both}))
    first, last = (bisect.bisect(runs, end(one.run_id for one in both)) for end in (min, max))
    runs, links = runs[max(0, first - _NEARBY_RUNS) : last + _NEARBY_RUNS], {}
    for lines in read_lines(store, runs, [*NEEDED, "pool", "case_id"]):

        def keys_of(side: Side, rows: pa.Table = lines.rows) -> dict[int, _Row]:
            own = {*map(_row_of, side.timed)}
            is_near: Any = pc.is_in(rows["run_id"], pa.array({run_id for run_id, _, _ in own}))
            numbers = np.flatnonzero(is_near)
            named = rows.take(numbers).select(["run_id", "pool", "case_id"]).to_pylist()
            keys = ((row["run_id"], row["pool"], row["case_id"]) for row in named)
            return {n: key for n, key in zip(numbers.tolist(), keys, strict=True) if key in own}

        olds, references = keys_of(before), lines.first.copy()
        references[lines.line[list(olds)]] = list(olds)
        found = lines.relative_to(references)
        for number, key in keys_of(after).items():
            # An error of 0 means that both sides are the same build, so nothing was measured.
            if (old := olds.get(references[lines.line[number]])) and found.error[number] > 0:
                links[old[0], key] = float(found.log_ratio[number]), float(found.error[number])
    return links


def _from_levels(row: Comparison, log_ratio: float, error: float, alpha: float) -> Comparison:
    ratio, low, high = with_interval(log_ratio, error)
    p_value, bound = 2 * NormalDist().cdf(-abs(log_ratio) / error), 1 + row.threshold_percent / 100
    verdict = Verdict.SAME if 1 / bound <= low and high <= bound else Verdict.INCONCLUSIVE
    if p_value < alpha and not 1 / bound <= ratio <= bound:
        verdict = Verdict.SLOWER if ratio > 1 else Verdict.FASTER
    figures: dict[str, Any] = {"ratio": ratio, "ratio_low": low, "ratio_high": high}
    # As if it had been timed in the later run.
    figures["baseline_us"] = (row.candidate_us or 1) / ratio
    figures |= {"reason": "from levels", "reason_code": Reason.FROM_LEVELS}
    return replace(row, verdict=verdict, p_value=p_value, **figures)


def _by_times(unpaired: list[CaseDiff], threshold_percent: float) -> Iterator[CaseDiff]:
    pairs = [(new.result.processes_us, old.result.processes_us) for _, old, new in unpaired]
    for (row, old, new), margin in zip(unpaired, margins_between_processes(pairs), strict=True):
        if includes_launches(old, new):
            row = replace(row, baseline_us=old.times.total_us, candidate_us=new.times.total_us)
        ratio = (row.candidate_us or 1) / (row.baseline_us or 1)
        machine = (new.result.control_us or 1) / (old.result.control_us or 1)
        # Between two testbeds, the machine's speed is what is asked about.
        machine = machine if old.result.testbed == new.result.testbed else 1
        found = judge_unpaired(ratio, margin, machine, threshold_percent / 100)
        row = replace(row, **vars(found), threshold_percent=threshold_percent)
        row = replace(row, reason="only times", reason_code=Reason.ONLY_TIMES)
        if old.result.place == new.result.place and old.result.series_key != new.result.series_key:
            why = "only times, of another method or benchmark version"
            row = replace(row, verdict=Verdict.INCONCLUSIVE, reason=why)
        elif old.result.place == new.result.place and old.result.inputs != new.result.inputs:
            row = replace(row, verdict=Verdict.INCONCLUSIVE, reason="only times, of other inputs")
        yield CaseDiff(row, old, new)


def _without_a_ratio(row: Comparison, old: Timed | None, new: Timed | None) -> Comparison:
    failed = [one.result for one in (new, old) if one and one.result.status != Status.OK]
    why = failed[0].error if failed else None
    if not new:
        return replace(row, verdict=Verdict.MISSING, reason=why)
    if new.result.status != Status.OK:
        verdict = Verdict.BOTH_FAILED if len(failed) == 2 else Verdict.CANDIDATE_FAILED
        return replace(row, verdict=verdict, reason=why)
    return replace(row, verdict=Verdict.BASELINE_FAILED if old else Verdict.NEW, reason=why)
