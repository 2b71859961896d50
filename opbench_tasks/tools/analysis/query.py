"""Runs SQL over the store, in a DuckDB with no access to files, the network or extensions."""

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
from opbench_tasks.store.dtypes import DTYPE_SQL
from opbench_tasks.store.reader import ReadHint, TableReader
from opbench_tasks.store.schema import INDEX, INDEXED, TABLES
from opbench_tasks.store.store import Store
from opbench_tasks.tools.analysis.records import read_alerts, read_runs
from opbench_tasks.trends.levels import LEVELS, read_levels
from opbench_tasks.trends.pairs import counted_runs

_RECORDS: dict[str, Callable[[Store], pa.Table]] = {"runs": read_runs, "alerts": read_alerts}
_NAMES = [*TABLES, *_RECORDS, "levels"]
_ONLY_READS = "a query must be one statement that only reads, such as SELECT"
_LEVELS_IN_A_GROUP = 50_000
_ANSWER, _BATCH_ROWS = "opbench_answer", 2048
# Shares of the memory limit. The rest is left for Python and for the allocators' overhead.
_DUCKDBS_SHARE, _ARROWS_SHARE = 0.4, 0.05
_NO_EXTENSIONS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


@contextmanager
def open_query(store: Store, sql: str, limit_mb: int) -> Iterator[tuple[int, pa.RecordBatchReader]]:
    """Run the query, and yield the number of rows in its result and a reader of them.

    The whole result is computed first, spilling to disk if necessary, so that a query that fails
    has printed nothing.
    """
    with scratch_folder("query") as spill:
        memory = {"temp_directory": str(spill), "memory_limit": f"{limit_mb * _DUCKDBS_SHARE}MB"}
        with duckdb.connect(config={**_NO_EXTENSIONS, **memory}) as database:
            database.execute("set TimeZone = 'UTC'")
            database.execute("set enable_external_access = false; set lock_configuration = true")
            try:
                _compute_answer(database, store, sql, limit_mb, spill)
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


def _compute_answer(
    database: duckdb.DuckDBPyConnection, store: Store, sql: str, limit_mb: int, spill: Path
) -> None:
    """Register the tables that the query names, and store its result in the table `_ANSWER`."""
    if not _only_reads(database, sql):
        raise UsageError(_ONLY_READS)
    # Opening a table costs requests to the store, so open only those that the query mentions.
    named = [n for n in _NAMES if re.search(rf"\b({n}|tables|information_schema)\b", sql, re.I)]
    for name in _RECORDS.keys() & named:
        database.register(name, _RECORDS[name](store))
    if "levels" in named:
        is_read = re.search(r"\blevels\b", sql, re.I)
        database.register("levels", _levels(store, spill) if is_read else LEVELS.empty_table())
    uses_index = "results" in named and _needs_only_the_index(database, sql)

    def attempt(scan: TableReader) -> None:
        for name in TABLES.keys() & named:
            _register(
                database,
                name,
                scan.dataset(name, ReadHint(columns=INDEXED if uses_index else None)),
            )
        scan.limit_read_ahead(limit_mb * 1e6 * _ARROWS_SHARE)
        try:
            database.sql(sql).create(_ANSWER)
        except duckdb.Error as error:
            # A file is at fault, not the query.
            if re.search("arrow_scan|reading the (stream|Arrow source)", str(error)):
                raise OSError(str(error)) from None
            raise

    store.read_tables(attempt)


def _register(database: duckdb.DuckDBPyConnection, name: str, rows: ds.Dataset) -> None:
    """Make a stored table visible to the query.

    `results` gains the column `dtype`, unless it is read from the index, which lacks its sources.
    """
    has_dtype = name == "results" and rows.schema.names != INDEX.names
    columns = f"*, {DTYPE_SQL} as dtype" if has_dtype else "*"
    database.from_arrow(rows).project(columns).create_view(name)


def _levels(store: Store, spill: Path) -> ds.Dataset:
    """Compute the table `levels` in parts, and write it to a file to save memory."""
    with pq.ParquetWriter(file := spill / "levels.parquet", LEVELS) as writer:
        for part in read_levels(store, {}, counted_runs(store)):
            writer.write_table(part, _LEVELS_IN_A_GROUP)
    return ds.dataset(file)


def _needs_only_the_index(database: duckdb.DuckDBPyConnection, sql: str) -> bool:
    """Return whether the query has the same plan if `results` has only the indexed columns."""
    if re.search(
        r"(?i)describe|show|summarize|pivot|information_schema|duckdb_|pragma|sqlite_", sql
    ):
        return False  # These inspect the columns, or create columns from the rows.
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
    if kinds == ["MULTI"]:  # DuckDB gives this type to any statement that contains a PIVOT.
        start = next(at for at, kind in duckdb.tokenize(sql) if kind.name != "comment")
        return bool(re.match(rb"(?i)\(|select|with|from|pivot", sql.encode()[start:]))
    return kinds == ["SELECT"]
