"""SQL over the store, in a DuckDB that can reach no file, no network and no extension."""

import re
import tempfile
from collections.abc import Callable
from itertools import count

import duckdb
import pyarrow as pa

from opbench_tasks.base.errors import UsageError
from opbench_tasks.store.schema import TABLES
from opbench_tasks.store.store import Store
from opbench_tasks.tools.analysis.records import read_alerts, read_runs

_RECORDS: dict[str, Callable[[Store], pa.Table]] = {"runs": read_runs, "alerts": read_alerts}
_NAMES = [*TABLES, *_RECORDS]
_ONLY_READS = "a query must be one statement that only reads, such as SELECT"
_SEALED = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


def run_query(store: Store, sql: str) -> pa.Table:
    with tempfile.TemporaryDirectory(prefix="opbench-query-") as spill:
        database = duckdb.connect(config={**_SEALED, "temp_directory": spill})
        with database:
            database.execute("set TimeZone = 'UTC'")
            database.execute("set enable_external_access = false; set lock_configuration = true")
            try:
                return _answer(database, store, sql)
            except duckdb.CatalogException as error:
                tables = (
                    f"\nThe tables are {', '.join(_NAMES)}" if "Table with" in str(error) else ""
                )
                raise UsageError(f"{error}{tables}") from None
            except duckdb.Error as error:
                raise UsageError(str(error)) from None


def _answer(database: duckdb.DuckDBPyConnection, store: Store, sql: str) -> pa.Table:
    if not _only_reads(database, sql):
        raise UsageError(_ONLY_READS)
    # Opening a table costs requests, so one that the query does not name stays shut.
    named = [n for n in _NAMES if re.search(rf"\b({n}|tables|information_schema)\b", sql, re.I)]
    for name in _RECORDS.keys() & named:
        database.register(name, _RECORDS[name](store))
    scan, tables = store.scanner(), [name for name in named if name in TABLES]

    def attempt(keys: list[str]) -> pa.Table:
        for name in tables:
            database.register(name, scan.dataset(name, keys))
        try:
            return pa.table(database.sql(sql).to_arrow_table())
        except duckdb.Error as error:
            if re.search("arrow_scan|reading the stream", str(error)):  # A file, not the query.
                raise OSError(str(error)) from None
            raise

    answer = scan.read(tables, attempt)
    return answer.rename_columns(_distinct(answer.column_names))


def _only_reads(database: duckdb.DuckDBPyConnection, sql: str) -> bool:
    kinds = [statement.type.name for statement in database.extract_statements(sql)]
    if kinds == ["MULTI"]:  # Any statement that holds a PIVOT.
        start = next(at for at, kind in duckdb.tokenize(sql) if kind.name != "comment")
        return bool(re.match(rb"(?i)\(|select|with|from|pivot", sql.encode()[start:]))
    return kinds == ["SELECT"]


def _distinct(names: list[str]) -> list[str]:
    """A join may give two columns one name."""
    taken: list[str] = []
    for name in names:
        choices = (f"{name}_{number}" if number else name for number in count())
        taken.append(next(choice for choice in choices if choice not in taken))
    return taken
