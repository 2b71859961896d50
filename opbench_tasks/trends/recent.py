"""A track's last months, as a report needs them: each line's times and levels, and what creeps."""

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
from opbench_tasks.trends.creep import FOR_CREEP, Creep, find_creeps
from opbench_tasks.trends.lines import FOR_LEVELS, SEAMS, Lines
from opbench_tasks.trends.pairs import read_lines

_FEWEST_RUNS, _MOST_RUNS, _DAYS = 120, 400, 120
_RUNS_REMEMBERED = 30  # A creep that one of these has named is no news.
_DESCRIBED = [
    *LABELS,
    "line",
    "run_id",
    "pool",
    "testbed",
    "threads",
    "inputs",
    "benchmark_version",
]
_COLUMNS = list(dict.fromkeys([*FOR_LEVELS, *FOR_CREEP, *_DESCRIBED, "build"]))


@dataclass(frozen=True)
class RecentLine:
    labels: dict[str, Any]  # Of its last result.
    # By run, with NaN where it has none. A level is a logarithm, and relative to the first here.
    times_us: NDArray[np.float32]
    levels: NDArray[np.float32]
    errors: NDArray[np.float32]
    seams: dict[int, str] = field(default_factory=dict)  # By the run's number.
    pools: set[str] = field(default_factory=set)  # Those that timed it in its last run.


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
    """The ledger has taken in the run that is reported on."""
    runs = [run_id for run_id in ledger.runs if run_id not in ledger.decisions.void]
    recent = Recent(recent_runs(runs))
    days_ago = np.array([(run_time(runs[-1]) - run_time(run_id)).days for run_id in recent.runs])
    readable, series = {*recent.runs} - {*ledger.unread}, max(1, len(ledger.latest_series))
    for lines in read_lines(store, readable, _COLUMNS, under_way=under_way):
        night = np.asarray(pc.index_in(lines.rows["run_id"], pa.array(recent.runs)), np.int64)
        recent.creeps += find_creeps(lines, days_ago[night], ledger, rules, series)
        recent.lines += _by_run(lines, night, len(recent.runs))
        timed = lines.rows.select(["pool", "build_key", "build"]).append_column(
            "night", pa.array(night)
        )
        for row in timed.group_by(timed.column_names).aggregate([]).to_pylist():
            recent.builds.setdefault(row["pool"], {})[row["night"]] = row["build_key"], row["build"]
    outcomes = map(store.read_outcome, runs[-_RUNS_REMEMBERED - 1 : -1] if recent.creeps else ())
    told = {name for outcome in outcomes if outcome for name in outcome.creeping}
    creeps = (replace(creep, is_fresh=creep.name not in told) for creep in recent.creeps)
    recent.creeps = sorted(creeps, key=lambda creep: -creep.ratio)
    return recent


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
