"""Each series' recent runs, as the page's charts draw them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opbench_tasks.base.wording import direction_and_mode
from opbench_tasks.compare.overall import Z_95
from opbench_tasks.store.launches import read_launches
from opbench_tasks.store.store import Store
from opbench_tasks.summary.times import TimeKind, kind_of_median, rounded_us
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.suspects import Place
from opbench_tasks.trends.recent import RecentLine

Row = dict[str, Any]
NO_VALUE = 99_999  # Stands for a run without a level. A run without a time has 0.
LABELS = ("case_name", "op", "device", "pool")


def place_of(line: RecentLine) -> Place:
    return line.labels["case_id"], line.labels["testbed"], line.labels["threads"]


def line_rows(
    lines: Sequence[RecentLine], runs: Sequence[str], store: Store, ledger: Ledger
) -> list[Row]:
    rows = []
    has_accelerators = any(line.labels["device"] != "cpu" for line in lines)
    launches = _launches_by_case(store, runs) if has_accelerators else {}
    for line, line_id in zip(lines, _line_ids(lines, ledger), strict=True):
        labels = line.labels
        row = {name: labels[name] for name in (*LABELS, "testbed", "threads", "inputs", "run_id")}
        row |= {
            "id": line_id,
            "direction": direction_and_mode(labels["direction"], labels["mode"]),
            "times": _as_shown(line.times_us),
            "seams": line.seams,
        }
        if np.any(line.errors > 0):
            row["levels"] = _thousandths(line.levels)
            row["margins"] = _thousandths(Z_95 * line.errors)
        if labels["device"] != "cpu":
            row |= _launch_fields(line, runs, launches.get(place_of(line)[:2], {}))
        rows.append(row)
    return rows


def _line_ids(lines: Sequence[RecentLine], ledger: Ledger) -> list[str]:
    """Give each line the id of its first series, so that links outlast a change of method."""
    series_ids: dict[object, list[tuple[str | None, str]]] = defaultdict(list)
    for s in sorted(ledger.all_series(), key=lambda series: series.run_id):
        key = (s.case_id, s.testbed, s.threads), s.inputs
        series_ids[key].append((s.benchmark_version, s.series_id))
    ids, taken = [], set()
    for line in lines:
        versions = None, line.labels["benchmark_version"]
        own = series_ids[place_of(line), line.labels["inputs"]]
        fitting = (one for version, one in own if version in versions and one not in taken)
        ids.append(next(fitting, line.labels["line"]))
        taken.add(ids[-1])
    return ids


def _launches_by_case(store: Store, runs: Sequence[str]) -> dict[tuple[str, str], Row]:
    """By case id and testbed, return the lists of its runs, timers and launches."""
    columns = "run_id", "timer", "launch_us"
    grouped = read_launches(store, runs).group_by(["case_id", "testbed"], use_threads=False)
    rows = grouped.aggregate([(column, "list") for column in columns]).to_pylist()
    return {(row["case_id"], row["testbed"]): row for row in rows}


def _launch_fields(line: RecentLine, runs: Sequence[str], stored: Row) -> Row:
    """Return the launch of each run, and the runs from which `times` holds another kind of time."""
    lists = (stored.get(f"{column}_list", ()) for column in ("run_id", "timer", "launch_us"))
    by_run = {run_id: own for run_id, *own in zip(*lists, strict=True)}
    launches_us, kinds, last_kind = np.full(len(runs), np.nan), {}, None
    for night in np.flatnonzero(line.times_us > 0).tolist():
        timer, launch_us = by_run.get(runs[night], (None, None))
        kind = kind_of_median(line.labels["device"], timer)
        if kind != TimeKind.LAUNCH and launch_us:
            launches_us[night] = launch_us
        if kind != last_kind:
            kinds[night] = last_kind = kind
    return {"kinds": kinds} | ({"launches": _as_shown(launches_us)} if any(launches_us > 0) else {})


def _as_shown(times_us: NDArray[Any]) -> list[float]:
    """Round the times here, so that the page's script cannot round them another way."""
    rounded: list[float] = np.nan_to_num(rounded_us(times_us)).tolist()
    return rounded


def _thousandths(logarithms: NDArray[Any]) -> list[int]:
    """Whole numbers keep the page small."""
    rounded: list[int] = np.rint(np.fmin(1000 * logarithms, NO_VALUE)).astype(int).tolist()
    return rounded
