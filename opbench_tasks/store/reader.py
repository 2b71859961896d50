"""Reads each row of a table once, from the files of reported runs and from incoming/."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow.fs import PyFileSystem
from pydantic import TypeAdapter

from opbench_tasks.base.errors import DamagedFile, WorkError
from opbench_tasks.store import layout, parts, tables
from opbench_tasks.store.files import Files
from opbench_tasks.store.pieces import PiecewiseFileSystem
from opbench_tasks.store.schema import (
    BY_BATCH,
    FORMAT_KEY,
    INDEX,
    INDEXED,
    LEAD_COLUMNS,
    TABLE_FORMAT,
    TABLES,
)

# The footer entry in which an index lists the files that it covers.
INDEXED_KEY = "opbench.indexed"
_PARQUET = ds.ParquetFileFormat(
    default_fragment_scan_options=ds.ParquetFragmentScanOptions(
        page_checksum_verification=True,
        cache_options=pa.CacheOptions(hole_size_limit=1 << 18, range_size_limit=1 << 25),
    )
)
_SIZES = TypeAdapter(dict[str, int])
_THREADS = 8
_WHOLE_BYTES = 1 << 17  # A file below this size is fetched whole, in one request.
Item = TypeVar("Item")
Value = TypeVar("Value")


class SkippedFiles(dict[str, str]):
    """Maps the key of each damaged or foreign file to a sentence that says why it is skipped."""

    def __init__(self, location: str) -> None:
        self.location = location

    def add(self, key: str, why: str) -> None:
        if key not in self:
            self[key] = " ".join(f"{self.location}/{key} {why}".split())
            logging.getLogger("opbench").warning("Skipped: %r", self[key])

    def add_foreign(self, keys: Iterable[str]) -> None:
        """Skip those of the keys that opbench cannot have written."""
        for key in (key for key in keys if not layout.is_ours(key)):
            self.add(key, "was not written by opbench")


@dataclass(frozen=True)
class ReadHint:
    """Says which rows and columns the caller needs, so that other files need not be opened.

    It is only a hint: the caller may get other rows too, and must still filter them.
    """

    first: str = "0"  # The lowest run id that is needed.
    end: str = "~"  # Only run ids below this one are needed.
    columns: Collection[str] | None = None
    case_names: Collection[str] | None = None

    def overlaps(self, first: str, last: str) -> bool:
        return self.first <= last and first < self.end


class TableReader:
    """Reads a store's tables. It warns once of a damaged or foreign file, and then skips it."""

    def __init__(self, files: Files, skipped: SkippedFiles) -> None:
        self._files, self._skipped = files, skipped
        self._sizes: dict[str, int] = {}
        self._piecewise = PiecewiseFileSystem(files, self._sizes)
        self._filesystem = PyFileSystem(self._piecewise)
        self._in_use: dict[str, ds.ParquetFileFragment] = {}

    def read(self, use: Callable[[], Value]) -> Value:
        """Return the result of `use`, a function that reads this reader's datasets.

        `use` is called again if a file turns out to be damaged, or has been deleted meanwhile.
        """
        gone = set()
        while True:
            self._piecewise.failure, self._in_use = None, {}
            try:
                return use()
            except (pa.ArrowException, OSError, DamagedFile) as error:
                cause = self._piecewise.failure or error
            if isinstance(cause, WorkError) and not isinstance(cause, DamagedFile):
                raise cause
            if isinstance(cause, FileNotFoundError) and str(cause) not in gone:
                gone.add(str(cause))
            elif not sum(self.read_whole(*file) is None for file in [*self._in_use.items()]):
                raise WorkError(f"{self._skipped.location} cannot be read: {cause!r}")

    def limit_read_ahead(self, most_bytes: float) -> None:
        """Limit the memory of Arrow's read-ahead, which would otherwise reach a gigabyte."""
        self._piecewise.most_bytes = pa.total_allocated_bytes() + most_bytes

    def dataset(self, table: str, hint: ReadHint) -> ds.Dataset:
        """Return the table's stored rows, and those that are still in incoming/."""
        # Read incoming/ first. Rows leave it only after they are in the table, so none is missed.
        runs = [r for r in self._files.names(layout.INCOMING) if hint.overlaps(r, r)]
        keys = [
            key
            for run_id in runs
            for key in self._incoming_keys_for(table, run_id, hint.case_names)
        ]
        incoming = self.incoming(table, keys)
        keys = [key for key in self.keys(table) if hint.overlaps(*_run_span(key))]
        if table == "results" and hint.columns and {*hint.columns} <= {*INDEXED}:
            stored = self._indexed(keys)
        elif table == "comparisons":
            stored = self._with_leads(keys)
        else:
            stored = self.of_files(table, keys)
        if not len(incoming):
            return stored
        runs = list(map(str, incoming["run_id"].unique().to_pylist()))
        known = self.identities(table, [key for key in keys if _may_hold(key, runs)], runs)
        new = tables.rows_not_in(known, incoming)
        return ds.dataset([stored, ds.dataset(new.select(stored.schema.names))])

    def rows_of_run(
        self, table: str, run_id: str, columns: Sequence[str] | None, only: Collection[int] | None
    ) -> pa.Table:
        """Read one run's rows. If `only` is given, other file numbers in incoming/ are skipped."""
        names = list(columns or TABLES[table].names)
        numbered = self.incoming_keys(table, run_id).items()
        incoming = self.incoming(table, [k for n, k in numbered if only is None or n in only])
        read = list(dict.fromkeys([*names, *tables.identity_of(TABLES[table])]))
        own = pc.field("run_id") == run_id
        stored = self.of_files(table, self.keys_of_run(table, run_id)).to_table(read, own)
        if len(incoming):
            stored = pa.concat_tables([stored, tables.rows_not_in(stored, incoming).select(read)])
        if table == "comparisons" and {*LEAD_COLUMNS} & {*names}:
            stored = tables.with_leads(stored, self.rows_of_run("leads", run_id, None, only))
        return stored.select(names)

    def keys(self, folder: str, prefix: str = "") -> list[str]:
        """List the files in a table's folder, or in the folder of one of its months."""
        sizes = self._files.sizes(folder, prefix)
        self._sizes |= sizes
        self._skipped.add_foreign(sizes)
        return sorted(key for key in sizes if key not in self._skipped)

    def keys_of_run(self, table: str, run_id: str) -> list[str]:
        folder = f"{table}/{layout.month_of(run_id)}"
        for prefix in run_id, "merged-":
            self._sizes |= (sizes := self._files.sizes(folder, prefix))
            self._skipped.add_foreign(sizes)
        keys = (key for key in self._sizes if key.startswith(folder) and layout.is_ours(key))
        return sorted(key for key in keys if _may_hold(key, [run_id]))

    def sizes_of(self, keys: Iterable[str]) -> dict[str, int]:
        return {key: self._sizes[key] for key in keys}

    def incoming_keys(self, table: str, run_id: str) -> dict[int, str]:
        folder = f"{layout.INCOMING}/{run_id}"
        keys = (f"{folder}/{name}" for name in self._files.names(folder, f"{table}-"))
        return {int(m[3]): m[0] for m in map(layout.INCOMING_FILE.fullmatch, keys) if m}

    def incoming(self, table: str, keys: Iterable[str]) -> pa.Table:
        """Read these files of incoming/, each in one request, since a shard may replace it."""

        def rows(key: str) -> pa.Table | None:
            with suppress(FileNotFoundError), self._skipping_if_damaged(key):
                found = _as_dataset(TABLES[table], [_checked(self._fetch(key), table)]).to_table()
                if {*found["run_id"].unique().to_pylist()} - {key.split("/")[1]}:
                    raise ValueError("it holds rows of another run")
                return found
            return None

        read = [*self._read_each(rows, keys).values()]
        return pa.concat_tables(read) if read else _as_dataset(TABLES[table], []).to_table()

    def identities(self, table: str, keys: Iterable[str], runs: Sequence[str]) -> pa.Table:
        """Read only the columns that identify the rows of these runs."""
        own = pc.field("run_id").isin(runs)
        return self.of_files(table, keys).to_table(tables.identity_of(TABLES[table]), own)

    def of_files(self, table: str, keys: Iterable[str]) -> ds.Dataset:
        return self._dataset(TABLES[table], self.open(table, keys), {})

    def open(
        self, table: str, keys: Iterable[str]
    ) -> dict[str, tuple[ds.ParquetFileFragment, parts.Parts]]:
        def opened(key: str) -> tuple[ds.ParquetFileFragment, parts.Parts] | None:
            with self._skipping_if_damaged(key):
                fragment = _checked(self._fragment(key), table)
                return fragment, parts.parts_in(key, fragment.metadata)
            return None

        return self._read_each(opened, keys)

    def read_whole(self, key: str, fragment: ds.ParquetFileFragment) -> pa.Table | None:
        """Read all of a file. If it is damaged, mark it as skipped and return None."""
        with self._skipping_if_damaged(key):
            return fragment.to_table()
        return None

    def indexes(self, months: Collection[str]) -> dict[str, tuple[Any, dict[str, int]]]:
        """Open the newest index of each month. The result is that of `derived`."""
        found = filter(None, map(layout.INDEX_FILE.fullmatch, self.keys(layout.INDEX, "month=")))
        newest = {m[1]: m[0] for m in found if m[1] in months}
        return self.derived(newest.values(), INDEXED_KEY, INDEXED)

    def derived(
        self, keys: Iterable[str], note: str, columns: Collection[str]
    ) -> dict[str, tuple[Any, dict[str, int]]]:
        """Open those of the derived files that have all the `columns`.

        The result maps each key to the file's fragment, and to the sizes of the files that it was
        derived from. Those sizes are in the footer entry named `note`.
        """

        def opened(key: str) -> tuple[Any, dict[str, int]] | None:
            with self._skipping_if_damaged(key):
                fragment = self._fragment(key)
                covered = (fragment.metadata.metadata or {}).get(note.encode(), b"{}")
                has_all = {*columns} <= {*fragment.physical_schema.names}
                return (fragment, _SIZES.validate_json(covered)) if has_all else None
            return None

        found = self._read_each(opened, keys)
        self._in_use |= {key: fragment for key, (fragment, _) in found.items()}
        return found

    def in_parallel(self, read: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
        if len(items := [*items]) < 2:  # A thread would take longer than a small local file.
            return [*map(read, items)]
        with ThreadPoolExecutor(_THREADS) as threads:
            return list(threads.map(read, items))

    def _with_leads(self, keys: list[str]) -> ds.Dataset:
        """Return the comparisons in these files, with the leads that resumed runs added later.

        The few runs that have such leads are read into memory.
        """
        leads = self.keys("leads")
        resumed = [key for key in keys if _run_span(key) in {*map(_run_span, leads)}]
        rest = self.of_files("comparisons", (key for key in keys if key not in resumed))
        if not resumed:
            return rest
        late = self.of_files("leads", leads).to_table()
        rows = tables.with_leads(self.of_files("comparisons", resumed).to_table(), late)
        return ds.dataset([rest, ds.dataset(rows)])

    def _indexed(self, keys: list[str]) -> ds.Dataset:
        """Return the indexed columns of these results, from the index wherever it is current."""
        by_month = defaultdict(list)
        for key in keys:
            by_month[key.split("/")[1]].append(key)
        used, covered = {}, set[str]()
        for key, (fragment, own) in self.indexes(by_month).items():
            # Files of format 1 may repeat the index's rows, so none may be left uncovered.
            rest = [other for other in by_month[key.split("/")[1]] if other not in own]
            is_current = all(self._sizes.get(other) == size for other, size in own.items())
            if own and is_current and all(map(layout.RUN_FILE.fullmatch, rest)):
                used[key] = fragment
                covered.update(own)
        opened = self.open("results", (key for key in keys if key not in covered))
        return self._dataset(INDEX, opened, used)

    def _dataset(
        self,
        schema: pa.Schema,
        opened: dict[str, tuple[ds.ParquetFileFragment, parts.Parts]],
        indexes: dict[str, ds.ParquetFileFragment],
    ) -> ds.Dataset:
        live = parts.live_files({key: own for key, (_, own) in opened.items()})
        fragments = indexes | {key: opened[key][0] for key in live}
        self._in_use |= fragments
        dataset = _as_dataset(schema, [*fragments.values()])
        if parts.overlap([opened[key][1] for key in live]):
            return ds.dataset(tables.without_duplicates([dataset.to_table()]))
        return dataset

    def _incoming_keys_for(
        self, table: str, run_id: str, case_names: Collection[str] | None
    ) -> list[str]:
        """List a run's files in incoming/, except the batches known to lack all those cases."""
        keys = self.incoming_keys(table, run_id)
        if keys and case_names and table in BY_BATCH:
            # The list of batches is only a shortcut.
            with suppress(ValueError, TypeError, AttributeError):
                for number, names in json.loads(self._read(layout.batches_key(run_id))).items():
                    if {*case_names}.isdisjoint(names):
                        keys.pop(int(number), None)
        return [*keys.values()]

    def _read(self, key: str) -> bytes:
        return self._files.read(key) or b""

    def _read_each(
        self, read: Callable[[str], Value | None], keys: Iterable[str]
    ) -> dict[str, Value]:
        keys = [key for key in keys if key not in self._skipped]
        found = zip(keys, self.in_parallel(read, keys), strict=True)
        return {key: value for key, value in found if value is not None}

    def _fragment(self, key: str) -> Any:
        if self._sizes[key] < _WHOLE_BYTES:
            return self._fetch(key)
        return _PARQUET.make_fragment(key, self._filesystem, file_size=self._sizes[key])

    def _fetch(self, key: str) -> Any:
        if (data := self._files.read(key)) is None:
            raise FileNotFoundError(key)
        return in_memory(data)

    @contextmanager
    def _skipping_if_damaged(self, key: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            self._sizes.pop(key, None)
            raise
        except DamagedFile as error:
            self._skipped.add(key, str(error).partition(key)[2])
        except (pa.ArrowException, OSError, ValueError) as error:
            self._skipped.add(key, f"is damaged: {error}")


def in_memory(data: bytes) -> Any:
    """Open the bytes of a Parquet file as a fragment."""
    # Copy them into Arrow's memory, which its threads can free without Python.
    stream = pa.BufferOutputStream()
    stream.write(data)
    return _PARQUET.make_fragment(stream.getvalue())  # type: ignore[arg-type]


def _run_span(key: str) -> tuple[str, str]:
    return layout.runs_in(key) or ("", "")


def _may_hold(key: str, runs: Iterable[str]) -> bool:
    first, last = _run_span(key)
    return any(first <= run_id <= last for run_id in runs)


def _as_dataset(schema: pa.Schema, fragments: list[Any]) -> ds.Dataset:
    return ds.FileSystemDataset(fragments, schema.remove_metadata(), _PARQUET)


def _checked(fragment: ds.ParquetFileFragment, table: str) -> ds.ParquetFileFragment:
    """Return the fragment, or raise if its format or its columns are not those of the table."""
    version = (fragment.metadata.metadata or {}).get(FORMAT_KEY, b"none").decode(errors="replace")
    if version != str(TABLE_FORMAT):
        raise ValueError(f"its format is {version}, and this opbench reads {TABLE_FORMAT}")
    schema = fragment.physical_schema
    if lacking := {field.name for field in TABLES[table] if not field.nullable} - {*schema.names}:
        raise ValueError(f"it lacks the column {min(lacking)}")
    pa.unify_schemas([TABLES[table], schema])
    return fragment
