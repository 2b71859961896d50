"""Merges the small files of each month into a few, sorted for looking a case up."""

import io
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from opbench_tasks.base.errors import OpbenchError, StoreDown
from opbench_tasks.store import parts
from opbench_tasks.store.reader import TableFile, TableReader, live_files
from opbench_tasks.store.schema import TABLES
from opbench_tasks.store.store import Store

MOST_ROWS = 250_000  # Of a merged file. It is sorted in memory.
_ORDER = ["case_name", "direction", "case_id", "pool", "run_id"]
_LOOKED_UP = [*_ORDER, "op", "device", "track", "started_at", "status"]
# A look-up reads one group of each file, and the footer, which grows with their number.
_GROUPS, _FEWEST_IN_A_GROUP = 48, 1000


@dataclass
class CompactedMonth:
    """One row of `opbench compact`."""

    folder: str
    files_removed: int = 0
    files_written: int = 0
    rows_written: int = 0
    skipped: list[str] = field(default_factory=list)


def compact(store: Store) -> Iterator[CompactedMonth]:
    scan = store.scanner()
    for table in TABLES:
        for folder, keys in groupby(scan.keys(table), lambda key: "/".join(key.split("/")[:2])):
            done = CompactedMonth(folder)
            try:
                _compact_month(store, scan, table, done, list(keys))
            except FileNotFoundError:
                logging.getLogger("opbench").warning("Another compaction is at %s", folder)
            done.skipped = sorted(key for key in scan.skipped if f"{key}/".startswith(f"{folder}/"))
            yield done


def _compact_month(
    store: Store, scan: TableReader, table: str, done: CompactedMonth, keys: list[str]
) -> None:
    # Before the files are read: a shard's last comparisons come before it says that it is finished.
    runs = {part[0] for part in map(parts.part_of, keys) if part}
    final = {part: rows for run_id in runs for part, rows in _final_parts(store, table, run_id)}
    files = scan.open(keys)
    if len(live_files(files)) < len(files):  # A compaction was cut short, or a part came twice.
        files = {key: file for key, file in files.items() if scan.whole(file) is not None}
        _remove(store, sorted(files.keys() - live_files(files)), done)

    def is_final(file: TableFile) -> bool:
        part = parts.part_of(file.key)
        return not part or (part in final and file.rows >= final[part])

    for group in _groups([files[key] for key in live_files(files) if is_final(files[key])]):
        read = [(file, scan.whole(file)) for file in group]
        sound = {file.key: rows for file, rows in read if rows is not None}
        if len(sound) > 1:
            held = frozenset().union(*(files[key].parts for key in sound))
            rows = parts.joined(sound.values())
            # Without the right to delete, outside readers would see these rows twice for good.
            store.files.delete([f"{done.folder}/none"])
            store.files.write(parts.merged_key(table, held), sorted_parquet(table, rows, held))
            done.files_written += 1
            done.rows_written += len(rows)
            _remove(store, list(sound), done)


def _final_parts(store: Store, table: str, run_id: str) -> list[tuple[parts.Part, int]]:
    """List the parts that cannot grow, even on resuming, once they have so many rows."""
    try:
        plan = store.read_plan(run_id)
        if plan.deadline and plan.deadline > datetime.now(UTC) and not store.read_outcome(run_id):
            return []
        if table == "comparisons":
            return [((run_id, shard), 0) for shard in store.finished_shards(run_id)]
        return [((run_id, b.number), len(b.cases)) for s in plan.shards for b in s.batches]
    except StoreDown:
        raise
    except OpbenchError as error:
        logging.getLogger("opbench").warning("The %s of %s stay apart: %s", table, run_id, error)
        return []


def _groups(files: list[TableFile]) -> list[list[TableFile]]:
    """Group the files to merge, in the order of their runs. A nearly full file is left alone."""
    if parts.overlap([file.parts for file in files]):
        return [files]
    groups: list[list[TableFile]] = []
    room = 0
    for file in sorted(files, key=lambda file: min(file.parts)):
        if file.rows > 0.9 * MOST_ROWS:
            continue
        if file.rows > room or not groups:
            groups.append([])
            room = MOST_ROWS
        groups[-1].append(file)
        room -= file.rows
    return [group for group in groups if len(group) > 1]


def sorted_parquet(table: str, rows: pa.Table, held: parts.Parts) -> bytes:
    order: Any = [(name, "ascending") for name in _ORDER]
    rows = rows.sort_by(order).replace_schema_metadata(TABLES[table].metadata)
    # Times never repeat, and a dictionary of them would only add to their size.
    texts: Any = [column.name for column in rows.schema if column.type == pa.string()]
    buffer = io.BytesIO()
    with pq.ParquetWriter(
        buffer,
        rows.schema,
        compression="zstd",
        write_page_checksum=True,
        write_statistics=_LOOKED_UP,
        use_dictionary=texts,
        sorting_columns=pq.SortingColumn.from_ordering(rows.schema, order),
    ) as writer:
        writer.write_table(rows, max(_FEWEST_IN_A_GROUP, len(rows) // _GROUPS + 1))
        writer.add_key_value_metadata(parts.parts_note(held))
    return buffer.getvalue()


def _remove(store: Store, keys: list[str], done: CompactedMonth) -> None:
    store.files.delete(keys)
    done.files_removed += len(keys)
