"""The analysts' functions. Each imports what it needs, since the command line loads this file."""

from collections.abc import Sequence
from datetime import date
from os import PathLike, fspath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pandas import DataFrame
    from pyarrow import Table

    from opbench_tasks.store.store import Store

Place = str | PathLike[str] | None
Day = date | str | None
Wanted = str | Sequence[str] | None


def results(
    store: Place = None,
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
    """A row per case, pool and run, the oldest first.

    `store` is a folder or s3://bucket/prefix; by default the one that the command line would take.
    Each filter is a value or several. `since` and `until` are days in UTC, and both count.
    `columns` may also name columns of the table `calls`. The last column, `dtype`, is derived from
    the stored ones.
    """
    from opbench_tasks.tools.analysis.rows import read_results

    case = {"op": op, "case_name": case_name, "device": device, "direction": direction}
    wanted = case | {"mode": mode, "track": track, "status": status, "run_id": run_id}
    return _frame(read_results(_open(store), columns, since, until, wanted))


def comparisons(
    store: Place = None,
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
    """A row per case, pool, run and baseline, the oldest first. Filters are as for `results`."""
    from opbench_tasks.tools.analysis.rows import read_rows

    case = {"op": op, "case_name": case_name, "track": track}
    wanted = case | {"run_id": run_id, "role": role, "verdict": verdict}
    return _frame(read_rows(_open(store), "comparisons", columns, since, until, wanted))


def levels(
    store: Place = None,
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
    """A row per timed case, pool and run, the oldest first. Filters are as for `results`.

    `level` is its build's time over that of the series' first build, whatever `since` says.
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
    store: Place = None, *, track: str | None = None, since: Day = None, until: Day = None
) -> "DataFrame":
    """A row per run, the oldest first. The arguments are as for `results`."""
    from opbench_tasks.tools.analysis.records import read_runs
    from opbench_tasks.tools.analysis.rows import run_range

    frame = _frame(read_runs(_open(store), run_range(since, until)))
    return frame[frame["track"] == track].reset_index(drop=True) if track else frame


def alerts(
    store: Place = None, *, track: str | None = None, since: Day = None, until: Day = None
) -> "DataFrame":
    """A row per alert, open or not, the newest first. The days are those on which it opened."""
    from opbench_tasks.tools.analysis.records import read_alerts
    from opbench_tasks.tools.analysis.rows import run_range

    return _frame(read_alerts(_open(store), track, run_range(since, until)))


def query(sql: str, store: Place = None) -> "DataFrame":
    """Answer read-only DuckDB SQL over results, comparisons, calls, levels, runs and alerts."""
    from opbench._options import settings_from
    from opbench_tasks.tools.analysis.query import open_query

    with open_query(_open(store), sql, settings_from(None).query.memory_limit_mb) as (_, answer):
        return _frame(answer.read_all())


def _open(place: Place) -> "Store":
    from opbench._options import store_from

    return store_from(None, None if place is None else fspath(place))


def _frame(table: "Table") -> "DataFrame":
    return table.to_pandas(maps_as_pydicts="lossy")
