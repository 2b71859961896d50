"""Keeps a store quick to read: clears incoming/, and renews the index of each month."""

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

_GROUPS = 48


@dataclass
class CompactedFolder:
    """One row of `opbench compact`."""

    folder: str
    files_removed: int = 0
    files_written: int = 0
    rows_written: int = 0
    skipped: list[str] = field(default_factory=list)


def compact(
    store: Store, *further: Callable[[Store], Iterable[CompactedFolder]]
) -> Iterator[CompactedFolder]:
    """Yield what was done in each folder, with the files there that are damaged or foreign."""
    store.open_for_writing()
    done = [*_clear_incoming(store)]
    for table in TABLES:
        keys = sorted(store.files.sizes(table))
        for folder, _ in groupby(filter(layout.is_ours, keys), lambda key: key.rpartition("/")[0]):
            done.append(store.read_tables(partial(_drop_doubles, store, folder)))
            if table == "results":
                done.append(store.read_tables(partial(_renew_index, store, folder)))
    done += [folder for step in further for folder in step(store)]
    store.name_foreign_files()
    by_folder = {one.folder: one for one in done}
    for key in sorted(store.skipped):
        folder = key.rpartition("/")[0]
        by_folder.setdefault(folder, CompactedFolder(folder)).skipped.append(key)
    yield from by_folder.values()


def _clear_incoming(store: Store) -> Iterator[CompactedFolder]:
    """Gather what is left of the runs that are reported, and past their deadline."""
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


def _renew_index(store: Store, folder: str, reader: TableReader) -> CompactedFolder:
    month = folder.rpartition("/")[2]
    done, sizes = CompactedFolder(f"{layout.INDEX}/{month}"), reader.sizes_of(reader.keys(folder))
    current = [
        key
        for key, (file, covered) in reader.indexes([month]).items()
        if covered == sizes and reader.whole(key, file) is not None
    ]
    if not current:
        rows = reader.of_files("results", sizes).to_table(list(INDEXED))
        sizes = {key: size for key, size in sizes.items() if key not in store.skipped}
        current = [f"{done.folder}/{len(sizes):06}-{digest(sizes, INDEXED)}.parquet"]
        if current[0] in store.skipped or current[0] not in store.files.sizes(done.folder):
            data = tables.as_sorted_parquet(rows, _GROUPS, {INDEXED_KEY: json.dumps(sizes)})
            store.files.write(current[0], data)
            store.skipped.pop(current[0], None)
            done.files_written, done.rows_written = 1, len(rows)
    earlier = [k for k in store.files.sizes(done.folder) if layout.is_ours(k) and k not in current]
    store.files.delete(earlier)
    for key in earlier:
        store.skipped.pop(key, None)
    done.files_removed = len(earlier)
    return done


def _drop_doubles(store: Store, folder: str, reader: TableReader) -> CompactedFolder:
    """Finish what a compaction of format 1 has left half done, which other tools read twice."""
    table, done = folder.partition("/")[0], CompactedFolder(folder)
    keys = [key for key in reader.keys(folder) if not layout.RUN_FILE.fullmatch(key)]
    opened = reader.open(table, keys) if any(map(layout.MERGED_FILE.fullmatch, keys)) else {}
    if not parts.overlap([own for _, own in opened.values()]):
        return done
    held = {k: own for k, (file, own) in opened.items() if reader.whole(k, file) is not None}
    kept = parts.live_files(held)
    if parts.overlap([held[key] for key in kept]):
        rows = reader.of_files(table, kept).to_table()
        every = frozenset().union(*held.values())
        rows = rows.replace_schema_metadata(TABLES[table].metadata)
        kept = [parts.merged_key(table, every)]
        store.files.delete([f"{folder}/none"])  # Without that right, it would only add a double.
        store.files.write(kept[0], tables.as_sorted_parquet(rows, _GROUPS, parts.parts_note(every)))
        done.files_written, done.rows_written = 1, len(rows)
    store.files.delete(doubles := sorted(held.keys() - {*kept}))
    done.files_removed = len(doubles)
    return done
