"""The results and the comparisons, with filters that reach into the files."""

import functools
import operator
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from opbench_probe.base.choices import unknown
from opbench_tasks.base.errors import UsageError
from opbench_tasks.store import reader
from opbench_tasks.store.schema import TABLES
from opbench_tasks.store.store import Store

Day = date | str | None
Wanted = str | Sequence[str] | None
_KEY = ("run_id", "pool", "case_id")
_ONLY_IN_CALLS = {*TABLES["calls"].names} - {*TABLES["results"].names}


def read_rows(
    store: Store,
    table: str,
    columns: Sequence[str] | None,
    since: Day,
    until: Day,
    wanted: Mapping[str, Wanted],
) -> pa.Table:
    """Read rows in the order of their runs. Both days count, by when each run was due."""
    schema, (first, end) = TABLES[table], run_range(since, until)
    columns = [columns] if isinstance(columns, str) else list(columns or schema.names)
    if table == "results" and (beside := [n for n in columns if n in _ONLY_IN_CALLS]):
        own = list(dict.fromkeys([*(n for n in columns if n not in beside), *_KEY]))
        rows = read_rows(store, table, own, since, until, wanted)
        calls = read_rows(
            store, "calls", [*_KEY, *beside], since, until, {"run_id": wanted.get("run_id")}
        )
        places = pc.index_in(_keys(rows), _keys(calls))
        for name in beside:
            rows = rows.append_column(name, calls[name].take(places))
        return rows.select(columns)
    for name in {*columns} - {*schema.names}:
        raise UsageError(unknown("column", name, schema.names))
    values = {name: [v] if isinstance(v, str) else v for name, v in wanted.items() if v is not None}
    conditions = [pc.field(name).isin(pa.array(own, pa.string())) for name, own in values.items()]
    conditions += [pc.field("run_id") >= first, pc.field("run_id") < end]
    if runs := values.get("run_id"):
        first, end = max(first, min(runs)), min(end, f"{max(runs)}+")

    condition = functools.reduce(operator.and_, conditions)
    read = list(dict.fromkeys([*columns, "run_id"]))
    narrowed = reader.Wanted(first, end, {*read, *values}, values.get("case_name"))
    found = store.read_tables(lambda scan: scan.dataset(table, narrowed).to_table(read, condition))
    return found.sort_by("run_id").select(columns)


def _keys(rows: pa.Table) -> Any:
    texts: Any = [*(rows[name].combine_chunks() for name in _KEY), " "]
    return pc.binary_join_element_wise(*texts)


def run_range(since: Day, until: Day) -> tuple[str, str]:
    """What the ids of the runs lie between."""
    first = f"{parse_day('since', since):%Y%m%d}" if since else "0"
    return first, f"{parse_day('until', until):%Y%m%d}~" if until else "~"


def parse_day(name: str, day: date | str) -> date:
    try:
        return date.fromisoformat(day) if isinstance(day, str) else day
    except ValueError:
        raise UsageError(f"{name} must be a day such as 2026-12-24, not {day!r}") from None
