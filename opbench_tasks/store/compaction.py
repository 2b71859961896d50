"""Keeps a store fast to read, by clearing incoming/ and rebuilding each month's index."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import groupby

from opbench_probe.base.protocol import digest
from opbench_tasks.base.errors import OpbenchError, StoreDown
from opbench_tasks.store import layout, parts, tables
from opbench_tasks.store.gathering import gather
from opbench_tasks.store.reader import INDEXED_KEY, TableReader
from opbench_tasks.store.schema import INDEXED, TABLES
from opbench_tasks.store.store import Store

_ROW_GROUPS = 48


@dataclass
class CompactedFolder:
    """What compaction did in one folder. It is one row of the output of `opbench compact`."""

    folder: str
    files_removed: int = 0
    files_written: int = 0
    rows_written: int = 0
    skipped: list[str] = field(default_factory=list)


def compact(
    store: Store, *extra_steps: Callable[[Store], Iterable[CompactedFolder]]
) -> Iterator[CompactedFolder]:
    """Compact the store, run the `extra_steps`, and yield what was done in each folder.

    A folder's `skipped` lists its damaged files, and those that opbench did not write.
    """
    store.open_for_writing()
    done = [*_clear_incoming(store)]
    for table in TABLES:
        keys = sorted(store.files.sizes(table))
        for folder, _ in groupby(filter(layout.is_ours, keys), lambda key: key.rpartition("/")[0]):
            done.append(store.read_tables(partial(_drop_duplicate_files, store, folder)))
            if table == "results":
                done.append(store.read_tables(partial(_rebuild_index, store, folder)))
    done += [folder for step in extra_steps for folder in step(store)]
    store.name_foreign_files()
    by_folder = {one.folder: one for one in done}
    for key in sorted(store.skipped):
        folder = key.rpartition("/")[0]
        by_folder.setdefault(folder, CompactedFolder(folder)).skipped.append(key)
    yield from by_folder.values()


def _clear_incoming(store: Store) -> Iterator[CompactedFolder]:
    """Gather the remaining files of each run that has been reported and is past its deadline."""
    names = store.files.names(layout.INCOMING)
    waiting = {name for name in names if re.fullmatch(layout.RUN_ID_PATTERN, name)}
    for run_id in sorted(waiting):
        try:
            plan = store.read_plan(run_id)
        except StoreDown:
            raise
        except OpbenchError as error:
            logging.getLogger("opbench").warning("%s stays in incoming/: %s", run_id, error)
            continue
        if store.read_outcome(run_id) and not (plan.deadline and plan.deadline > datetime.now(UTC)):
            rows, removed = gather(store, plan, is_over=True)
            yield CompactedFolder(f"{layout.INCOMING}/{run_id}", removed, rows_written=rows)
    listed = (name.removesuffix(".json") for name in store.files.names(f"{layout.INDEX}/runs"))
    runs = [run_id for run_id in listed if re.fullmatch(layout.RUN_ID_PATTERN, run_id)]
    store.files.delete([layout.batches_key(r) for r in runs if store.read_outcome(r)])


def _rebuild_index(store: Store, folder: str, reader: TableReader) -> CompactedFolder:
    """Write a month's index unless it is current, and delete the outdated ones."""
    month = folder.rpartition("/")[2]
    done, sizes = CompactedFolder(f"{layout.INDEX}/{month}"), reader.sizes_of(reader.keys(folder))
    current = [
        key
        for key, (file, covered) in reader.indexes([month]).items()
        if covered == sizes and reader.read_whole(key, file) is not None
    ]
    if not current:
        rows = reader.of_files("results", sizes).to_table(list(INDEXED))
        sizes = {key: size for key, size in sizes.items() if key not in store.skipped}
        current = [f"{done.folder}/{len(sizes):06}-{digest(sizes, INDEXED)}.parquet"]
        if current[0] in store.skipped or current[0] not in store.files.sizes(done.folder):
            data = tables.as_sorted_parquet(rows, _ROW_GROUPS, {INDEXED_KEY: json.dumps(sizes)})
            store.files.write(current[0], data)
            store.skipped.pop(current[0], None)
            done.files_written, done.rows_written = 1, len(rows)
    earlier = [k for k in store.files.sizes(done.folder) if layout.is_ours(k) and k not in current]
    store.files.delete(earlier)
    for key in earlier:
        store.skipped.pop(key, None)
    done.files_removed = len(earlier)
    return done


def _drop_duplicate_files(store: Store, folder: str, reader: TableReader) -> CompactedFolder:
    """Delete the files whose rows are also in a merged file of format 1.

    A compaction that was killed left such files. opbench skips them, but other tools would read
    their rows twice.
    """
    table, done = folder.partition("/")[0], CompactedFolder(folder)
    keys = [key for key in reader.keys(folder) if not layout.RUN_FILE.fullmatch(key)]
    opened = reader.open(table, keys) if any(map(layout.MERGED_FILE.fullmatch, keys)) else {}
    if not parts.overlap([file_parts for _, file_parts in opened.values()]):
        return done
    held = {
        k: file_parts
        for k, (file, file_parts) in opened.items()
        if reader.read_whole(k, file) is not None
    }
    kept = parts.live_files(held)
    if parts.overlap([held[key] for key in kept]):
        rows = reader.of_files(table, kept).to_table()
        every = frozenset().union(*held.values())
        rows = rows.replace_schema_metadata(TABLES[table].metadata)
        kept = [parts.merged_key(table, every)]
        # Fail now if deleting is not allowed, since the new file would only be one more duplicate.
        store.files.delete([f"{folder}/none"])
        store.files.write(
            kept[0], tables.as_sorted_parquet(rows, _ROW_GROUPS, parts.parts_note(every))
        )
        done.files_written, done.rows_written = 1, len(rows)
    store.files.delete(duplicates := sorted(held.keys() - {*kept}))
    done.files_removed = len(duplicates)
    return done
