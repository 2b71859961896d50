"""The series of one case."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from opbench_probe.choices import unknown
from opbench_tasks.base.errors import UsageError
from opbench_tasks.base.wording import build_title, case_title
from opbench_tasks.store.schema import FACETS
from opbench_tasks.store.store import Store
from opbench_tasks.tools.analysis.rows import Day, Wanted, read_rows
from opbench_tasks.track.decisions import Decisions

_IDENTITY = ["case_id", "case_name", "direction", "mode", "track", *FACETS]
_COLUMNS = [
    *("run_id", "started_at", "status", "median_us", "process_sd_us", "torch_version", "build_id"),
    *("target", "versions", "inputs", *_IDENTITY),
]
Row = dict[str, Any]


@dataclass(frozen=True)
class History:
    title: str
    rows: list[Row]

    @property
    def timed(self) -> list[Row]:
        return [row for row in self.rows if row["median_us"]]


def read_histories(
    store: Store, case: str, since: Day, until: Day, wanted: Mapping[str, Wanted]
) -> list[History]:
    """Read each series of the case with that name or id. Void runs are left out."""
    void = Decisions(*store.read_decisions()).void
    name = _name_of(store, case) if re.fullmatch("[0-9a-f]{16}", case) else None
    own: dict[str, Wanted] = {"case_name": name, "case_id": case} if name else {"case_name": case}
    rows = read_rows(store, "results", _COLUMNS, since, until, {**wanted, **own}).to_pylist()
    if not (rows := [row for row in rows if row["run_id"] not in void]):
        names = read_rows(store, "results", ["case_name"], None, None, {})["case_name"].unique()
        if case in names.to_pylist() or name:
            raise UsageError(f"{case} has no result that passes the filters")
        raise UsageError(unknown("case", case, map(str, names.to_pylist())))

    series, inputs = defaultdict(list), dict[object, str | None]()
    for row in rows:
        versions = dict(row.pop("versions"))
        row["build"] = build_title(row.pop("target"), row["torch_version"], None, versions)
        identity = tuple(row[column] for column in _IDENTITY)
        # A row that failed shows no inputs, and belongs to the series before it.
        inputs[identity] = row["inputs"] or inputs.get(identity)
        series[identity, inputs[identity]].append(row)
    groups = sorted(series.values(), key=lambda rows: rows[0]["direction"], reverse=True)
    return [History(_title(group, groups), group) for group in groups]


def _name_of(store: Store, case_id: str) -> list[str]:
    """Files are sorted by name, so an id alone would have every other column read in full."""
    found = read_rows(store, "results", ["case_name"], None, None, {"case_id": case_id})
    return list(map(str, found["case_name"].unique().to_pylist()))


def _title(rows: list[Row], all: list[list[Row]]) -> str:
    """Name the series by whatever tells it from the others."""
    last, shown = rows[-1], ["case_name", "direction", "mode", "track", "testbed"]
    twins = [
        o[-1] for o in all if [o[-1][name] for name in shown] == [last[name] for name in shown]
    ]
    differing = [n for n in (*_IDENTITY, "inputs") if len({twin[n] for twin in twins}) > 1]
    facets = [f"track {last['track']}", last["testbed"], *(f"{n} {last[n]}" for n in differing)]
    return f"{case_title(last)}, {', '.join(facets)}"
