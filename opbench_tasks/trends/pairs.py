"""Keeps and reads the table of pairs: each timed result, with the ratios that were measured for it.

The table is part of the index, since it can be derived from the runs. Each file records how much it
has of each run, and a run is read from the file that has most of it. A run that is in no file is
derived when it is read.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from opbench_probe.base.protocol import digest
from opbench_tasks.base.errors import OpbenchError, StoreDown
from opbench_tasks.store import layout, tables
from opbench_tasks.store.compaction import CompactedFolder
from opbench_tasks.store.reader import TableReader, in_memory
from opbench_tasks.store.schema import PAIRS
from opbench_tasks.store.store import Store
from opbench_tasks.track.decisions import Decisions
from opbench_tasks.trends.deriving import pairs_of
from opbench_tasks.trends.lines import Lines

Filters = Mapping[str, str | Sequence[str] | None]
_SIZES_KEY = "opbench.pairs"
_GROUPS = 48
_ROWS_AT_ONCE = 250_000
_MANY_RUNS = 20
_Sources = dict[str, tuple[Any, dict[str, int]]]  # By key: a file, and the size of each run in it.


def counted_runs(store: Store, tracks: str | Sequence[str] | None = None) -> list[str]:
    """List the finished runs that are not void, the oldest first."""
    void = Decisions(*store.read_decisions()).void
    tracks = [tracks] if isinstance(tracks, str) else store.tracks() if tracks is None else tracks
    return sorted(run for track in tracks for run in store.finished_runs(track) if run not in void)


def read_lines(
    store: Store,
    runs: Collection[str],
    columns: Sequence[str],
    wanted: Filters | None = None,
    under_way: str | None = None,
) -> Iterator[Lines]:
    """Yield the lines of those runs, some thousands at a time.

    The run `under_way` may still gain rows, so it is derived and not read from the index.
    """
    return map(Lines, read_pairs(store, runs, columns, wanted, under_way))


def read_pairs(
    store: Store,
    runs: Collection[str],
    columns: Sequence[str],
    wanted: Filters | None = None,
    under_way: str | None = None,
) -> Iterator[pa.Table]:
    values = {
        n: [v] if isinstance(v, str) else v for n, v in (wanted or {}).items() if v is not None
    }
    derived: dict[str, bytes | None] = {}

    def sources(reader: TableReader) -> list[tuple[Any, list[str]]]:
        files = _chosen(_open(reader, runs), {*runs} - {under_way})
        unindexed = sorted({*runs} - {run for _, own in files for run in own})
        if len({*unindexed} - derived.keys()) > _MANY_RUNS:
            logging.getLogger("opbench").info("Reading each run; `opbench compact` speeds this up")
        for run_id in (run_id for run_id in unindexed if run_id not in derived):
            rows = _derived(store, run_id)
            derived[run_id] = None if rows is None else _as_file(rows, {})
        return files + [(in_memory(data), [run]) for run in unindexed if (data := derived[run])]

    def read(part: pc.Expression, reader: TableReader) -> pa.Table:
        for name, own in values.items():
            part &= pc.field(name).isin(pa.array(own, pa.string()))
        return _rows(reader, sources(reader), columns, part)

    is_narrow = bool(values.keys() & {"case_name", "case_id", "op"})
    bounds = [] if is_narrow else store.read_tables(lambda reader: _bounds(sources(reader)))
    for low, high in pairwise([None, *bounds, None]):
        part = pc.field("case_id") >= (low or "")
        part &= pc.field("case_id") < high if high else pc.scalar(True)
        if len(rows := store.read_tables(partial(read, part))):
            yield rows


def store_pairs(store: Store, runs: Collection[str], anew: str | None = None) -> int:
    """Write the runs that are in no file, and the run `anew`. Return how many were written."""
    files = store.read_tables(lambda reader: _open(reader, runs))
    known = {run for _, sizes in files.values() for run in sizes} - {anew}
    tables_of_runs = ((run_id, _derived(store, run_id)) for run_id in sorted({*runs} - known))
    return sum(
        write_pairs(store, run, rows, files) for run, rows in tables_of_runs if rows is not None
    )


def write_pairs(store: Store, run_id: str, rows: pa.Table, sound: Collection[str] = ()) -> bool:
    """Write a run's rows, unless the same file is among the undamaged (`sound`) ones."""
    sizes = {run_id: len(rows) + len(pc.list_flatten(rows["errors"]))}
    if is_new := _key(sizes) not in sound:
        _write(store, sizes, _as_file(rows, sizes))
    return is_new


def compact_pairs(store: Store) -> Iterator[CompactedFolder]:
    """Merge the files of the table of pairs into one for each month."""
    runs = sorted(run for track in store.tracks() for run in store.finished_runs(track))
    for month, grouped in groupby(runs, layout.month_of):
        own, done = list(grouped), CompactedFolder(f"{layout.PAIRS}/{month}")
        store.read_tables(partial(_open, runs=own, verify=True))
        done.files_written = store_pairs(store, own)
        rows, sizes, earlier = store.read_tables(partial(_merged, own))
        if len(earlier) > 1:
            _write(store, sizes, _as_file(rows, sizes))
            done.files_written, done.rows_written = done.files_written + 1, len(rows)
        damaged = [k for k in store.skipped if k.startswith(done.folder) and layout.is_ours(k)]
        gone = [key for key in earlier if key != _key(sizes)] if len(earlier) > 1 else []
        store.files.delete(gone + damaged)
        for key in damaged:
            del store.skipped[key]
        done.files_removed = len(gone + damaged)
        yield done


def _merged(runs: list[str], reader: TableReader) -> tuple[pa.Table, dict[str, int], list[str]]:
    files, sizes = _open(reader, runs), dict[str, int]()
    for run_id, size in (pair for _, own in files.values() for pair in own.items()):
        sizes[run_id] = max(size, sizes.get(run_id, 0))
    chosen = _chosen(files, sizes) if len(files) > 1 else []
    return _rows(reader, chosen, PAIRS.names, pc.scalar(True)), sizes, list(files)


def _open(reader: TableReader, runs: Collection[str], verify: bool = False) -> _Sources:
    months = {layout.month_of(run_id) for run_id in runs}
    found = filter(None, map(layout.PAIRS_FILE.fullmatch, reader.keys(layout.PAIRS)))
    files = reader.derived((m[0] for m in found if m[1] in months), _SIZES_KEY, PAIRS.names)
    return {k: f for k, f in files.items() if not verify or reader.read_whole(k, f[0]) is not None}


def _chosen(files: _Sources, runs: Collection[str]) -> list[tuple[Any, list[str]]]:
    """Choose for each run the file that has most of it, and return each file with its runs."""
    offers = [(size, key, run) for key, (_, own) in files.items() for run, size in own.items()]
    by_key = defaultdict(list)
    for run_id, key in {run: key for _, key, run in sorted(offers) if run in runs}.items():
        by_key[key].append(run_id)
    return [(files[key][0], own) for key, own in by_key.items()]


def _rows(
    reader: TableReader, files: list[tuple[Any, list[str]]], columns: Sequence[str], part: Any
) -> pa.Table:
    def read(number: int) -> pa.Table:
        file, runs = files[number]
        own = part & pc.field("run_id").isin(runs)
        found: pa.Table = file.to_table(schema=PAIRS, columns=list(columns), filter=own)
        return found

    found = reader.in_parallel(read, range(len(files)))
    return pa.concat_tables([PAIRS.empty_table().select(list(columns)), *found])


def _bounds(files: list[tuple[ds.ParquetFileFragment, list[str]]]) -> list[str]:
    """Split the cases' ids, which are spread evenly, so that each part fits in memory."""
    parts = sum(file.metadata.num_rows for file, _ in files) // _ROWS_AT_ONCE + 1
    return [f"{0x10000 * number // parts:04x}" for number in range(1, parts)]


def _derived(store: Store, run_id: str) -> pa.Table | None:
    try:
        return pairs_of(store, run_id)
    except StoreDown:
        raise
    except OpbenchError as error:
        logging.getLogger("opbench").warning("Run %s has no levels: %s", run_id, error)
        return None


def _as_file(rows: pa.Table, sizes: Mapping[str, int]) -> bytes:
    return tables.as_sorted_parquet(rows, _GROUPS, {_SIZES_KEY: json.dumps(sizes)}, ["case_id"])


def _write(store: Store, sizes: Mapping[str, int], data: bytes) -> None:
    store.files.write(_key(sizes), data)
    store.skipped.pop(_key(sizes), None)


def _key(sizes: Mapping[str, int]) -> str:
    return f"{layout.PAIRS}/{layout.month_of(min(sizes))}/{digest(sorted(sizes.items()))}.parquet"
