"""Reads the results or the comparisons, using the filters to skip files and row groups."""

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
from opbench_tasks.store.dtypes import SOURCE_COLUMNS, with_dtype
from opbench_tasks.store.schema import TABLES
from opbench_tasks.store.store import Store

Day = date | str | None
Wanted = str | Sequence[str] | None
RESULT_COLUMNS = [*TABLES["results"].names, "dtype"]  # The stored columns, and the derived one.
_KEY = ("run_id", "pool", "case_id")
_ONLY_IN_CALLS = [name for name in TABLES["calls"].names if name not in RESULT_COLUMNS]


def read_results(
    store: Store,
    columns: Sequence[str] | None,
    since: Day,
    until: Day,
    wanted: Mapping[str, Wanted],
) -> pa.Table:
    """Read results as `read_rows` does, with `dtype` and any named columns of the table `calls`."""
    columns = _checked_columns(columns or RESULT_COLUMNS, [*RESULT_COLUMNS, *_ONLY_IN_CALLS])
    from_calls = [name for name in columns if name in _ONLY_IN_CALLS]
    stored = [name for name in columns if name in TABLES["results"].names]
    if "dtype" in columns:
        stored += SOURCE_COLUMNS
    if from_calls:
        stored += _KEY
    rows = read_rows(store, "results", [*dict.fromkeys(stored)], since, until, wanted)
    if "dtype" in columns:
        rows = with_dtype(rows)
    if from_calls:
        same_runs = {"run_id": wanted.get("run_id")}
        calls = read_rows(store, "calls", [*_KEY, *from_calls], since, until, same_runs)
        places = pc.index_in(_joined_keys(rows), _joined_keys(calls))
        for name in from_calls:
            rows = rows.append_column(name, calls[name].take(places))
    return rows.select(columns)


def read_rows(
    store: Store,
    table: str,
    columns: Sequence[str] | None,
    since: Day,
    until: Day,
    wanted: Mapping[str, Wanted],
) -> pa.Table:
    """Read stored columns of a table, sorted by run.

    `since` and `until` are inclusive, and refer to the day on which a run was due. `wanted` maps a
    column's name to the value or values that it must have.
    """
    schema, (first, end) = TABLES[table], run_range(since, until)
    columns = _checked_columns(columns or schema.names, schema.names)
    values = {name: [v] if isinstance(v, str) else v for name, v in wanted.items() if v is not None}
    conditions = [
        pc.field(name).isin(pa.array(allowed, pa.string())) for name, allowed in values.items()
    ]
    conditions += [pc.field("run_id") >= first, pc.field("run_id") < end]
    if runs := values.get("run_id"):
        first, end = max(first, min(runs)), min(end, f"{max(runs)}+")

    condition = functools.reduce(operator.and_, conditions)
    read = list(dict.fromkeys([*columns, "run_id"]))
    narrowed = reader.ReadHint(first, end, {*read, *values}, values.get("case_name"))
    found = store.read_tables(lambda scan: scan.dataset(table, narrowed).to_table(read, condition))
    return found.sort_by("run_id").select(columns)


def _checked_columns(columns: Sequence[str], valid: Sequence[str]) -> list[str]:
    """Return the names as a list. A single name may be given as a string."""
    names = [columns] if isinstance(columns, str) else list(columns)
    for name in names:
        if name not in valid:
            raise UsageError(unknown("column", name, valid))
    return names


def _joined_keys(rows: pa.Table) -> Any:
    """Join each row's run, pool and case into one string."""
    texts: Any = [*(rows[name].combine_chunks() for name in _KEY), " "]
    return pc.binary_join_element_wise(*texts)


def run_range(since: Day, until: Day) -> tuple[str, str]:
    """Return two strings between which the ids of those days' runs sort."""
    first = f"{parse_day('since', since):%Y%m%d}" if since else "0"
    return first, f"{parse_day('until', until):%Y%m%d}~" if until else "~"


def parse_day(name: str, day: date | str) -> date:
    try:
        return date.fromisoformat(day) if isinstance(day, str) else day
    except ValueError:
        raise UsageError(f"{name} must be a day such as 2026-12-24, not {day!r}") from None
