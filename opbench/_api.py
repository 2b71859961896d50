"""The functions that return a store's history as DataFrames.

Each imports its dependencies when it is called, since the command line loads this module too.
"""

from collections.abc import Sequence
from datetime import date
from os import PathLike, fspath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame
    from pyarrow import Table

    from opbench_tasks.store.store import Store

StoreLocation = str | PathLike[str] | None
Day = date | str | None
Wanted = str | Sequence[str] | None


def results(
    store: StoreLocation = None,
    *,
    op: Wanted = None,
    case_name: Wanted = None,
    device: Wanted = None,
    direction: Wanted = None,
    mode: Wanted = None,
    track: Wanted = None,
    status: Wanted = None,
    run_id: Wanted = None,
    since: Day = None,
    until: Day = None,
    columns: Sequence[str] | None = None,
) -> "DataFrame":
    """Return a row per case, pool and run, the oldest first.

    `store` is a folder or s3:

    bucket/prefix, and defaults to the one that the command line uses. Each filter takes one value
    or a list. `since` and `until` are inclusive days in UTC.

    The last column, `dtype`, is derived from the stored ones. `columns` may also name columns of
    the table `calls`.
    """
    from opbench_tasks.tools.analysis.rows import read_results

    case = {"op": op, "case_name": case_name, "device": device, "direction": direction}
    wanted = case | {"mode": mode, "track": track, "status": status, "run_id": run_id}
    return _frame(read_results(_open(store), columns, since, until, wanted))


def comparisons(
    store: StoreLocation = None,
    *,
    op: Wanted = None,
    case_name: Wanted = None,
    track: Wanted = None,
    run_id: Wanted = None,
    role: Wanted = None,
    verdict: Wanted = None,
    since: Day = None,
    until: Day = None,
    columns: Sequence[str] | None = None,
) -> "DataFrame":
    """Return a row per case, pool, run and baseline, the oldest first.

    The arguments are as for `results`.
    """
    from opbench_tasks.tools.analysis.rows import read_rows

    case = {"op": op, "case_name": case_name, "track": track}
    wanted = case | {"run_id": run_id, "role": role, "verdict": verdict}
    return _frame(read_rows(_open(store), "comparisons", columns, since, until, wanted))


def levels(
    store: StoreLocation = None,
    *,
    op: Wanted = None,
    case_name: Wanted = None,
    device: Wanted = None,
    direction: Wanted = None,
    mode: Wanted = None,
    track: Wanted = None,
    since: Day = None,
    until: Day = None,
) -> "DataFrame":
    """Return a row per timed case, pool and run, the oldest first.

    `level` is the time of the row's build divided by that of the series' first build, even if
    `since` leaves that build out. The arguments are as for `results`.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    from opbench_tasks.tools.analysis.rows import run_range
    from opbench_tasks.trends.levels import LEVELS, read_levels
    from opbench_tasks.trends.pairs import counted_runs

    opened, (first, end) = _open(store), run_range(since, until)
    case = {"op": op, "case_name": case_name, "device": device, "direction": direction}
    parts = read_levels(opened, case | {"mode": mode}, counted_runs(opened, track))
    days = (pc.field("run_id") >= first) & (pc.field("run_id") < end)
    found = pa.concat_tables([LEVELS.empty_table(), *(part.filter(days) for part in parts)])
    return _frame(found.sort_by([("run_id", "ascending"), ("case_name", "ascending")]))


def runs(
    store: StoreLocation = None, *, track: str | None = None, since: Day = None, until: Day = None
) -> "DataFrame":
    """Return a row per run, the oldest first. The arguments are as for `results`."""
    from opbench_tasks.tools.analysis.records import read_runs
    from opbench_tasks.tools.analysis.rows import run_range

    frame = _frame(read_runs(_open(store), run_range(since, until)))
    return frame[frame["track"] == track].reset_index(drop=True) if track else frame


def alerts(
    store: StoreLocation = None, *, track: str | None = None, since: Day = None, until: Day = None
) -> "DataFrame":
    """Return a row per alert, open or not, the newest first.

    `since` and `until` refer to the day on which an alert was opened.
    """
    from opbench_tasks.tools.analysis.records import read_alerts
    from opbench_tasks.tools.analysis.rows import run_range

    return _frame(read_alerts(_open(store), track, run_range(since, until)))


def query(sql: str, store: StoreLocation = None) -> "DataFrame":
    """Run one read-only statement of DuckDB's SQL, as `opbench query` does.

    The tables are results, comparisons, calls, metrics, leads, levels, runs and alerts.
    """
    from opbench._options import settings_from
    from opbench_tasks.tools.analysis.query import open_query

    with open_query(_open(store), sql, settings_from(None).query.memory_limit_mb) as (_, answer):
        return _frame(answer.read_all())


def _open(place: StoreLocation) -> "Store":
    from opbench._options import store_from

    return store_from(None, None if place is None else fspath(place))


def _frame(table: "Table") -> "DataFrame":
    return table.to_pandas(maps_as_pydicts="lossy")
