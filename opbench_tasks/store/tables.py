"""Writes Arrow tables as Parquet, and matches or de-duplicates their rows."""

import functools
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from opbench_tasks.store.schema import LEAD_COLUMNS
from opbench_tasks.targets.builds import Build

_IDENTITY = ("run_id", "pool", "case_id", "role", "baseline_build", "baseline_key", "metric")
COMPARISON_KEY = ["run_id", "pool", "case_id", "baseline_build"]
_ORDER = ["case_name", "direction", "case_id", "pool", "run_id"]
_COLUMNS_WITH_STATISTICS = [*_ORDER, "op", "device", "track", "started_at", "status"]
_MIN_ROWS_PER_GROUP = 5000
_LEAST_BYTES_TO_COMPRESS = 8192  # A smaller file is mostly its footer, which is never compressed.


def as_parquet(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression=_compression(table), write_page_checksum=True)
    return buffer.getvalue()


def as_sorted_parquet(
    rows: pa.Table, groups: int, note: Mapping[str, str] | None = None, by: Sequence[str] = _ORDER
) -> bytes:
    """Sort the rows by the columns `by`, and write them in at most `groups` row groups.

    A look-up by the first of those columns then reads only one row group. More groups would make
    that group smaller, but the footer larger. `note` is added to the footer.
    """
    order: Any = [(name, "ascending") for name in by]
    # Only text gets dictionary encoding. Times never repeat, so it would make them larger.
    texts: Any = [column.name for column in rows.schema if column.type == pa.string()]
    buffer = io.BytesIO()
    with pq.ParquetWriter(
        buffer,
        rows.schema,
        compression=_compression(rows),
        write_page_checksum=True,
        write_statistics=_COLUMNS_WITH_STATISTICS,
        use_dictionary=texts,
        sorting_columns=pq.SortingColumn.from_ordering(rows.schema, order),
    ) as writer:
        writer.write_table(rows.sort_by(order), max(_MIN_ROWS_PER_GROUP, len(rows) // groups + 1))
        writer.add_key_value_metadata(dict(note or {}))
    return buffer.getvalue()


def _compression(rows: pa.Table) -> Literal["zstd", "none"]:
    return "zstd" if rows.nbytes > _LEAST_BYTES_TO_COMPRESS else "none"


def row_count(data: bytes | None) -> int:
    """Return the number of rows in a Parquet file, or 0 if the data is not valid Parquet."""
    try:
        return pq.read_metadata(pa.BufferReader(data or b"")).num_rows
    except (pa.ArrowException, OSError):
        return 0


def identity_of(schema: pa.Schema) -> list[str]:
    """Return the names of the columns that together identify a row."""
    return [name for name in _IDENTITY if name in schema.names]


def without_duplicates(tables: Iterable[pa.Table]) -> pa.Table:
    table = pa.concat_tables(tables)
    return table.take(pa.array(_first_rows(table)))


def rows_not_in(known: pa.Table, rows: pa.Table) -> pa.Table:
    """Return the `rows` that are not in `known`, without duplicates.

    `known` needs only the columns that identify a row.
    """
    names = identity_of(rows.schema)
    firsts = _first_rows(pa.concat_tables([known.select(names), rows.select(names)]))
    return rows.take(pa.array(firsts[firsts >= len(known)] - len(known)))


def with_leads(comparisons: pa.Table, leads: pa.Table) -> pa.Table:
    """Copy into the comparisons the leads that were stored for them later.

    The comparisons must have the columns in `COMPARISON_KEY`.
    """
    if not len(leads):
        return comparisons
    by_key = dict(zip(_comparison_keys(leads), leads.to_pylist(), strict=True))
    found = [*map(by_key.get, _comparison_keys(comparisons))]
    for name in (name for name in LEAD_COLUMNS if name in comparisons.column_names):
        stored = comparisons[name].to_pylist()
        values = [late[name] if late else early for late, early in zip(found, stored, strict=True)]
        field = comparisons.field(name)
        number = comparisons.column_names.index(name)
        comparisons = comparisons.set_column(number, field, pa.array(values, field.type))
    return comparisons


def of_comparisons(metrics: pa.Table, comparisons: pa.Table) -> pa.Table:
    """Return the metrics that belong to one of those comparisons."""
    made = {*_comparison_keys(comparisons)}
    return metrics.filter(pa.array([key in made for key in _comparison_keys(metrics)]))


def _comparison_keys(rows: pa.Table) -> Iterable[tuple[object, ...]]:
    """Return the run, pool, case and baseline key of each comparison, metric or lead."""
    *place, build_column = COMPARISON_KEY
    if build_column in rows.column_names:
        key_of = functools.cache(_key_of)
        baselines = [build and key_of(build) for build in rows[build_column].to_pylist()]
    else:
        baselines = rows["baseline_key"].to_pylist()
    return zip(*(rows[name].to_pylist() for name in place), baselines, strict=True)


def _first_rows(table: pa.Table) -> Any:
    """Return the position of the first row with each identity, in ascending order."""
    names = identity_of(table.schema)
    table = table.select(names)
    # A build's JSON varies with the worker that kept its copy, so compare builds by their key.
    if "baseline_build" in names:
        texts = table["baseline_build"].combine_chunks().dictionary_encode()
        keys = pa.array([*map(_key_of, texts.dictionary.to_pylist())], pa.string())
        table = table.set_column(len(names) - 1, names[-1], keys.take(texts.indices))
    numbered = table.append_column("row", pa.array(np.arange(len(table))))
    return np.sort(numbered.group_by(names).aggregate([("row", "min")])["row_min"].to_numpy())


def _key_of(baseline_build: Any) -> str:
    try:
        return _build_reader().validate_json(baseline_build).key
    except ValueError:
        return str(baseline_build)


@functools.cache
def _build_reader() -> TypeAdapter[Build]:
    return TypeAdapter(Build)
