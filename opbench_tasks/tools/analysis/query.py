"""SQL over the store, in a DuckDB that can reach no file, no network and no extension."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from opbench_tasks.base.errors import UsageError
from opbench_tasks.base.scratch import scratch_folder
from opbench_tasks.store.reader import TableReader, Wanted
from opbench_tasks.store.schema import INDEX, INDEXED, TABLES
from opbench_tasks.store.store import Store
from opbench_tasks.tools.analysis.dtypes import DTYPE_SQL
from opbench_tasks.tools.analysis.records import read_alerts, read_runs
from opbench_tasks.trends.levels import LEVELS, read_levels
from opbench_tasks.trends.pairs import counted_runs

_RECORDS: dict[str, Callable[[Store], pa.Table]] = {"runs": read_runs, "alerts": read_alerts}
_NAMES = [*TABLES, *_RECORDS, "levels"]
_ONLY_READS = "a query must be one statement that only reads, such as SELECT"
_LEVELS_IN_A_GROUP = 50_000
_ANSWER, _BATCH_ROWS = "opbench_answer", 2048
# Of the limit. The rest is for the program itself, and for what the allocators keep.
_DUCKDBS_SHARE, _ARROWS_SHARE = 0.4, 0.05
_SEALED = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


@contextmanager
def open_query(store: Store, sql: str, limit_mb: int) -> Iterator[tuple[int, pa.RecordBatchReader]]:
    """Give the answer's number of rows, and its batches.

    All of it is worked out first, on disk where it does not fit, so a failure prints no part of it.
    """
    with scratch_folder("query") as spill:
        room = {"temp_directory": str(spill), "memory_limit": f"{limit_mb * _DUCKDBS_SHARE}MB"}
        with duckdb.connect(config={**_SEALED, **room}) as database:
            database.execute("set TimeZone = 'UTC'")
            database.execute("set enable_external_access = false; set lock_configuration = true")
            try:
                _work_out(database, store, sql, limit_mb, spill)
                [(rows,)] = database.sql(f"select count(*) from {_ANSWER}").fetchall()
                yield rows, database.table(_ANSWER).to_arrow_reader(_BATCH_ROWS)
            except duckdb.OutOfMemoryException:
                raise UsageError(
                    f"the query needs more than {limit_mb} MB (query.memory_limit_mb): narrow it, "
                    "or raise that limit"
                ) from None
            except duckdb.CatalogException as error:
                tables = (
                    f"\nThe tables are {', '.join(_NAMES)}" if "Table with" in str(error) else ""
                )
                raise UsageError(f"{error}{tables}") from None
            except duckdb.Error as error:
                raise UsageError(str(error)) from None


def _work_out(
    database: duckdb.DuckDBPyConnection, store: Store, sql: str, limit_mb: int, spill: Path
) -> None:
    if not _only_reads(database, sql):
        raise UsageError(_ONLY_READS)
    # Opening a table costs requests, so one that the query does not name stays shut.
    named = [n for n in _NAMES if re.search(rf"\b({n}|tables|information_schema)\b", sql, re.I)]
    for name in _RECORDS.keys() & named:
        database.register(name, _RECORDS[name](store))
    if "levels" in named:
        is_read = re.search(r"\blevels\b", sql, re.I)
        database.register("levels", _levels(store, spill) if is_read else LEVELS.empty_table())
    is_narrow = "results" in named and _needs_only_the_index(database, sql)

    def attempt(scan: TableReader) -> None:
        for name in TABLES.keys() & named:
            _register(
                database, name, scan.dataset(name, Wanted(columns=INDEXED if is_narrow else None))
            )
        scan.limit_read_ahead(limit_mb * 1e6 * _ARROWS_SHARE)
        try:
            database.sql(sql).create(_ANSWER)
        except duckdb.Error as error:
            if re.search("arrow_scan|reading the stream", str(error)):  # A file, not the query.
                raise OSError(str(error)) from None
            raise

    store.read_tables(attempt)


def _register(database: duckdb.DuckDBPyConnection, name: str, rows: ds.Dataset) -> None:
    """Make a stored table visible to the query. The results gain `dtype`, unless read by index."""
    has_dtype = name == "results" and rows.schema.names != INDEX.names
    columns = f"*, {DTYPE_SQL} as dtype" if has_dtype else "*"
    database.from_arrow(rows).project(columns).create_view(name)


def _levels(store: Store, spill: Path) -> ds.Dataset:
    """Work the table out part by part, and keep it on disk."""
    with pq.ParquetWriter(file := spill / "levels.parquet", LEVELS) as writer:
        for part in read_levels(store, {}, counted_runs(store)):
            writer.write_table(part, _LEVELS_IN_A_GROUP)
    return ds.dataset(file)


def _needs_only_the_index(database: duckdb.DuckDBPyConnection, sql: str) -> bool:
    """Say whether the query's plan is the same when the results lack their other columns."""
    if re.search(
        r"(?i)describe|show|summarize|pivot|information_schema|duckdb_|pragma|sqlite_", sql
    ):
        return False  # These ask about the columns, or make their own from the rows.
    plans = []
    for results in TABLES["results"], INDEX:
        for name, schema in (TABLES | {"results": results}).items():
            _register(database, name, ds.dataset(schema.empty_table()))
        try:
            plan = database.execute(f"explain (format json) {sql}").fetchall()
            plans.append((plan, database.sql(sql).description))
        except duckdb.Error:
            return False
    return plans[0] == plans[1]


def _only_reads(database: duckdb.DuckDBPyConnection, sql: str) -> bool:
    kinds = [statement.type.name for statement in database.extract_statements(sql)]
    if kinds == ["MULTI"]:  # Any statement that holds a PIVOT.
        start = next(at for at, kind in duckdb.tokenize(sql) if kind.name != "comment")
        return bool(re.match(rb"(?i)\(|select|with|from|pivot", sql.encode()[start:]))
    return kinds == ["SELECT"]
