"""Reads a track's last months: each line's times and levels, and the creeps."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from opbench_tasks.base.cases import LABELS
from opbench_tasks.compare.rules import Rules
from opbench_tasks.store.records import run_time
from opbench_tasks.store.store import Store
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.series import Series
from opbench_tasks.trends.creep import FOR_CREEP, Creep, find_creeps
from opbench_tasks.trends.lines import FOR_LEVELS, SEAMS, Lines
from opbench_tasks.trends.pairs import read_lines

_FEWEST_RUNS, _MOST_RUNS, _DAYS = 120, 400, 120
_RUNS_REMEMBERED = 30  # A creep is not new if one of this many last runs has named it.
_CASES_AT_ONCE = 2000  # This bounds the memory that a large shard needs.
_IDENTITY = ["testbed", "threads", "inputs", "benchmark_version"]  # Of a line, beside its case.
_DESCRIBED = [*LABELS, *_IDENTITY, "line", "run_id", "pool"]
_COLUMNS = list(dict.fromkeys([*FOR_LEVELS, *FOR_CREEP, *_DESCRIBED, "build"]))


@dataclass(frozen=True)
class RecentLine:
    labels: dict[str, Any]  # The labels of the line's last result.
    # One value for each run, or NaN. Levels are logarithms, relative to the line's first run here.
    times_us: NDArray[np.float32]
    levels: NDArray[np.float32]
    errors: NDArray[np.float32]
    seams: dict[int, str] = field(default_factory=dict)  # By the run's number.
    pools: set[str] = field(default_factory=set)  # The pools that timed it in its last run.


@dataclass
class Recent:
    runs: list[str] = field(default_factory=list)
    lines: list[RecentLine] = field(default_factory=list)
    builds: dict[str, dict[int, tuple[str, str]]] = field(default_factory=dict)  # By pool and run.
    creeps: list[Creep] = field(default_factory=list)  # The largest first.


def recent_runs(runs: list[str]) -> list[str]:
    young = sum((run_time(runs[-1]) - run_time(run_id)).days < _DAYS for run_id in runs)
    return runs[-min(max(young, _FEWEST_RUNS), _MOST_RUNS) :]


def read_recent(store: Store, ledger: Ledger, rules: Rules, under_way: str | None) -> Recent:
    """Read up to the ledger's last run. The run `under_way` is read from its own rows."""
    runs = [run_id for run_id in ledger.runs if run_id not in ledger.decisions.void]
    recent = Recent(recent_runs(runs))
    days_ago = np.array([(run_time(runs[-1]) - run_time(run_id)).days for run_id in recent.runs])
    readable = {*recent.runs} - {*ledger.unread}
    for lines in read_lines(store, readable, _COLUMNS, under_way=under_way):
        night = np.asarray(pc.index_in(lines.rows["run_id"], pa.array(recent.runs)), np.int64)
        recent.creeps += find_creeps(lines, days_ago[night], ledger, rules)
        recent.lines += _by_run(lines, night, len(recent.runs))
        timed = lines.rows.select(["pool", "build_key", "build"]).append_column(
            "night", pa.array(night)
        )
        for row in timed.group_by(timed.column_names).aggregate([]).to_pylist():
            recent.builds.setdefault(row["pool"], {})[row["night"]] = row["build_key"], row["build"]
    outcomes = map(store.read_outcome, runs[-_RUNS_REMEMBERED - 1 : -1] if recent.creeps else ())
    named = {name for outcome in outcomes if outcome for name in outcome.creeping}
    creeps = (replace(creep, is_fresh=creep.name not in named) for creep in recent.creeps)
    recent.creeps = sorted(creeps, key=lambda creep: -creep.ratio)
    return recent


def read_levels_since_origin(
    store: Store, ledger: Ledger, case_ids: Collection[str]
) -> dict[str, float]:
    """Return, by series id, the log level of the last good build relative to the origin.

    An origin with no result of its own, such as a named baseline, counts as the line's first build.
    """
    series = [s for s in ledger.all_series() if s.case_id in case_ids and s.good != s.origin]
    keys = pa.array({key for one in series for key in (one.good, one.origin)}, pa.string())
    ids, runs = sorted({one.case_id for one in series}), {*recent_runs(ledger.runs)}
    columns, levels = ["case_id", *_IDENTITY, "build_key"], dict[tuple[object, ...], float]()
    for start in range(0, len(ids), _CASES_AT_ONCE):
        wanted = {"case_id": ids[start : start + _CASES_AT_ONCE]}
        for lines in read_lines(store, runs - {*ledger.unread}, _COLUMNS, wanted):
            rows = np.flatnonzero(np.asarray(pc.is_in(lines.rows["build_key"], keys)))
            builds = (tuple(r.values()) for r in lines.rows.select(columns).take(rows).to_pylist())
            levels |= zip(builds, lines.levels.log_ratio[rows].tolist(), strict=True)

    def level(one: Series, build: str, default: float) -> float:
        return levels.get((*(getattr(one, name) for name in columns[:-1]), build), default)

    return {s.series_id: level(s, s.good, np.nan) - level(s, s.origin, 0) for s in series}


def _by_run(lines: Lines, night: NDArray[np.int64], nights: int) -> list[RecentLine]:
    grid = np.full((len(lines), 3, nights), np.nan, np.float32)
    columns = lines.values("median_us"), lines.levels.log_ratio, lines.levels.error
    grid[lines.line, :, night] = np.transpose(columns)
    labels = lines.rows.select(_DESCRIBED).take(lines.last).to_pylist()
    found = [RecentLine(own, *values) for own, values in zip(labels, grid, strict=True)]
    for row in np.flatnonzero(lines.seams):
        found[lines.line[row]].seams[int(night[row])] = str(SEAMS[lines.seams[row]])
    in_last = np.flatnonzero(night == night[lines.last][lines.line])
    for line, pool in zip(lines.line[in_last], lines.rows["pool"].take(in_last), strict=True):
        found[line].pools.add(str(pool))
    return found
