"""Reads the series of one case, or of one operator, for `opbench history`."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from opbench_probe.base.choices import unknown
from opbench_tasks.base.errors import UsageError
from opbench_tasks.base.wording import build_title, case_title
from opbench_tasks.store.launches import read_launches
from opbench_tasks.store.schema import FACETS
from opbench_tasks.store.store import Store
from opbench_tasks.summary.devices import COLUMNS_FOR_PAIRS, Crossover, DevicePair, find_crossovers
from opbench_tasks.summary.limits import kernel_limit_percent
from opbench_tasks.summary.times import time_fields
from opbench_tasks.tools.analysis.rows import Day, Wanted, read_rows
from opbench_tasks.track.decisions import Decisions
from opbench_tasks.track.snapshots import read_alerts_alone
from opbench_tasks.trends.levels import read_levels
from opbench_tasks.trends.pairs import Filters, counted_runs

_IDENTITY = [
    "case_id",
    "case_name",
    "direction",
    "mode",
    "track",
    "testbed",
    "threads",
    "benchmark_version",
]
_COLUMNS = [
    *("run_id", "started_at", "status", "median_us", "process_sd_us", "torch_version", "build_id"),
    *("target", "versions", "inputs", "pool", "op", "device"),
    *dict.fromkeys([*_IDENTITY, *FACETS]),
]
_OF_A_LEVEL = ("level", "level_low", "level_high", "seam")
Row = dict[str, Any]


@dataclass(frozen=True)
class History:
    title: str
    rows: list[Row]

    @property
    def timed(self) -> list[Row]:
        return [row for row in self.rows if row["median_us"]]

    @property
    def has_levels(self) -> bool:
        """Whether some of its builds were compared with each other, the last one included."""
        is_linked = any(row["level_low"] != row["level_high"] for row in self.rows)
        return is_linked and bool(self.timed[-1]["level"])


def read_histories(
    store: Store, case: str, since: Day, until: Day, wanted: Mapping[str, Wanted]
) -> list[History]:
    """Read each series of the case with that name or id, or of that operator. Skip void runs."""
    void = Decisions(*store.read_decisions()).void
    name = _name_of(store, case) if re.fullmatch("[0-9a-f]{16}", case) else None
    filters: list[dict[str, Wanted]] = [{"case_name": case}, {"op": case}]
    for own in [{"case_name": name, "case_id": case}] if name else filters:
        rows = read_rows(store, "results", _COLUMNS, since, until, {**wanted, **own}).to_pylist()
        if rows := [row for row in rows if row["run_id"] not in void]:
            break
    else:
        known = read_rows(store, "results", ["case_name", "op"], None, None, {})
        names = [str(one) for column in known.columns for one in column.unique().to_pylist()]
        if case in names or name:
            raise UsageError(f"{case} has no result that passes the filters")
        raise UsageError(unknown("case or operator", case, names))

    _add_levels_and_alerts(store, rows)
    series, inputs = defaultdict(list), dict[object, str | None]()
    for row in rows:
        versions = dict(row.pop("versions"))
        row["build"] = build_title(row.pop("target"), row["torch_version"], None, versions)
        identity = tuple(row[column] for column in _IDENTITY)
        # A row that failed shows no inputs, and belongs to the series before it.
        inputs[identity] = row["inputs"] or inputs.get(identity)
        series[identity, inputs[identity]].append(row)
    _add_kernels_and_launches(store, rows)
    groups = sorted(series.values(), key=lambda rows: rows[0]["direction"], reverse=True)
    return [History(_title(group, groups), group) for group in groups]


def read_device_pairs(
    store: Store, histories: Sequence[History]
) -> list[tuple[Crossover, DevicePair]]:
    """Pair each case with the same case on other devices, in the last run that timed it."""
    latest = {row["case_id"]: row for row in sorted(_last_timed(histories), key=_run_id)}
    pairs = []
    for run_id in sorted({*map(_run_id, latest.values())}, reverse=True):
        own = {case_id: row for case_id, row in latest.items() if row["run_id"] == run_id}
        wanted = {"run_id": run_id, "op": sorted({row["op"] for row in own.values()})}
        rows = read_rows(store, "results", COLUMNS_FOR_PAIRS, None, None, wanted).to_pylist()
        pairs += [
            (group, pair)
            for group in find_crossovers(rows)
            for pair in group.pairs
            if own.keys() & {pair.cpu["case_id"], pair.gpu["case_id"]}
        ]
    return pairs


def _last_timed(histories: Sequence[History]) -> list[Row]:
    return [series.timed[-1] for series in histories if series.timed]


def _run_id(row: Row) -> str:
    return str(row["run_id"])


def _add_kernels_and_launches(store: Store, rows: list[Row]) -> None:
    """Only a case on an accelerator has these columns, so only such a case pays to read them."""
    stored: list[Row] = []
    if own := [row for row in rows if row["device"] != "cpu"]:
        names = {row["case_name"] for row in own}
        stored = read_launches(store, {*map(_run_id, own)}, names).to_pylist()
    by_key = {(row["run_id"], row["pool"], row["case_id"]): row for row in stored}
    for row in rows:
        whole = row | by_key.get((row["run_id"], row["pool"], row["case_id"]), {})
        row["timer"] = whole.get("timer")
        row |= time_fields(whole) | {"kernel_limit_percent": kernel_limit_percent(whole)}


def _add_levels_and_alerts(store: Store, rows: list[Row]) -> None:
    by_track = {track: counted_runs(store, track) for track in {row["track"] for row in rows}}
    wanted: Filters = {"case_id": sorted({row["case_id"] for row in rows})}
    with ThreadPoolExecutor() as threads:
        runs = [run_id for own in by_track.values() for run_id in own]
        parts = threads.submit(list, read_levels(store, wanted, runs, ["pool", "case_id"]))
        alerts = [
            alert
            for track, own in by_track.items()
            for alert in (read_alerts_alone(store, track, own) if own else ())
        ]
    found = [row for part in parts.result() for row in part.to_pylist()]
    levels = {(row["run_id"], row["pool"], row["case_id"]): row for row in found}
    opened = {(m.joined_run, m.place): alert.alert_id for alert in alerts for m in alert.members}
    for row in rows:
        level = levels.get((row["run_id"], row["pool"], row["case_id"]), {})
        row |= {name: level.get(name) for name in _OF_A_LEVEL}
        row["alert_id"] = opened.get(
            (row["run_id"], (row["case_id"], row["testbed"], row["threads"]))
        )


def _name_of(store: Store, case_id: str) -> list[str]:
    """Look up a case's name. Files are sorted by name, so a search by name reads far less."""
    found = read_rows(store, "results", ["case_name"], None, None, {"case_id": case_id})
    return list(map(str, found["case_name"].unique().to_pylist()))


def _title(rows: list[Row], all_series: list[list[Row]]) -> str:
    """Name the series by whatever distinguishes it from the others."""
    last, shown = rows[-1], ["case_name", "direction", "mode", "track", "testbed"]
    twins = [o[-1] for o in all_series if all(o[-1][name] == last[name] for name in shown)]
    differing = [n for n in (*_IDENTITY, "inputs") if len({twin[n] for twin in twins}) > 1]
    facets = [f"track {last['track']}", last["testbed"], *(f"{n} {last[n]}" for n in differing)]
    return f"{case_title(last)}, {', '.join(facets)}"
