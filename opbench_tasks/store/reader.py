"""Reads the results and the comparisons, each row once, wherever compaction has put it."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from opbench_tasks.base.errors import WorkError
from opbench_tasks.store import parts
from opbench_tasks.store.files import Files
from opbench_tasks.store.schema import FORMAT_KEY, FORMAT_VERSION, TABLES

_PARQUET = ds.ParquetFileFormat(
    default_fragment_scan_options=ds.ParquetFragmentScanOptions(page_checksum_verification=True)
)
_THREADS = 8
_GONE = re.compile("NO_SUCH_KEY|RESOURCE_NOT_FOUND")  # SeaweedFS may give either.
Value = TypeVar("Value")


@dataclass(frozen=True)
class TableFile:
    key: str
    parts: parts.Parts
    fragment: ds.ParquetFileFragment

    @property
    def rows(self) -> int:
        return self.fragment.metadata.num_rows


class TableReader:
    """The reader of one run fetches whole files, and fails on one that is damaged.

    One that is `scanning` the history reads only the pieces that it needs, from many files at once.
    It names a file that is damaged, or not opbench's, and leaves it out from then on.
    """

    def __init__(self, files: Files, location: str, scanning: bool = False) -> None:
        self._files, self._location = files, location
        self._arrow = files.arrow() if scanning else None
        self._sizes: dict[str, int] = {}
        self._in_use: list[TableFile] = []
        self._merged_parts: dict[str, parts.Parts] = {}  # By key. A merged file never changes.
        self.skipped: dict[str, str] = {}

    def keys(self, table: str) -> list[str]:
        sizes = self._files.sizes(table)
        self._sizes |= sizes
        return sorted(sizes)

    def open(self, keys: Iterable[str]) -> dict[str, TableFile]:
        with ThreadPoolExecutor(_THREADS) as threads:
            # A run's reader may wait for the store, and a deadline reaches only the main thread.
            each = threads.map if self._arrow else map
            files = each(self._open, [key for key in keys if key not in self.skipped])
            return {file.key: file for file in files if file}

    def rows_of_run(
        self, table: str, run_id: str, columns: list[str] | None, only: set[int] | None
    ) -> list[dict[str, Any]]:
        """Return the rows of the parts numbered in `only`, and of any merged with them."""

        def wanted(part: parts.Part | None) -> bool:
            return not part or (part[0] == run_id and (only is None or part[1] in only))

        def rows(keys: list[str]) -> pa.Table:
            files = self.open(key for key in keys if wanted(parts.part_of(key)))
            files = {key: file for key, file in files.items() if any(map(wanted, file.parts))}
            own = pc.field("run_id") == run_id
            return self._dataset(table, files).to_table(columns, own, use_threads=False)

        return self._read(
            rows, lambda: self._keys_of(table, run_id, run_id, parts.MERGED)
        ).to_pylist()

    def is_merged(self, table: str, part: parts.Part) -> bool:
        def holds_it(keys: list[str]) -> bool:
            opened = self.open(key for key in keys if key not in self._merged_parts)
            self._merged_parts |= {key: file.parts for key, file in opened.items()}
            return any(part in self._merged_parts[key] for key in keys)

        return self._read(holds_it, lambda: self._keys_of(table, part[0], parts.MERGED))

    def whole(self, file: TableFile) -> pa.Table | None:
        with self._checking(file.key):
            return file.fragment.to_table()
        return None

    def read(self, tables: Sequence[str], use: Callable[[list[str]], Value]) -> Value:
        """Call `use` with the tables' keys, to make datasets of. It may be called again."""
        return self._read(use, lambda: [key for table in tables for key in self.keys(table)])

    def dataset(self, table: str, keys: Iterable[str]) -> ds.Dataset:
        return self._dataset(table, self.open(k for k in keys if k.startswith(f"{table}/")))

    def _dataset(self, table: str, opened: dict[str, TableFile]) -> ds.Dataset:
        files = [opened[key] for key in sorted(live_files(opened))]
        self._in_use += files
        schema = TABLES[table].remove_metadata()
        dataset = ds.FileSystemDataset([file.fragment for file in files], schema, _PARQUET)
        if parts.overlap([file.parts for file in files]):
            return ds.dataset(parts.joined([dataset.to_table()]))
        return dataset

    def _read(self, use: Callable[[list[str]], Value], listing: Callable[[], list[str]]) -> Value:
        """Use what is listed, and again if a file is damaged or compaction has moved its rows."""
        keys = listing()
        while True:
            found = []
            with suppress(FileNotFoundError):
                try:
                    found = [use(keys)]
                except FileNotFoundError:
                    raise
                except (pa.ArrowException, OSError) as error:  # A footer was sound, but no more.
                    if sum(self.whole(file) is None for file in self._in_use):
                        continue
                    raise WorkError(f"{self._location} cannot be read: {error}") from None
                finally:
                    self._in_use = []
            before, keys = keys, listing()
            if found and [*filter(parts.span_of, before)] == [*filter(parts.span_of, keys)]:
                return found[0]
            if before == keys:
                raise WorkError("a file of the store is listed, and yet cannot be found")

    def _keys_of(self, table: str, run_id: str, *prefixes: str) -> list[str]:
        folder = parts.partition(table, run_id)
        keys = [f"{folder}/{name}" for own in prefixes for name in self._files.names(folder, own)]
        return [k for k in keys if (runs := parts.runs_in(k)) and runs[0] <= run_id <= runs[1]]

    def _open(self, key: str) -> TableFile | None:
        with self._checking(key):
            fragment: Any
            if self._arrow and parts.span_of(key):
                filesystem, path = self._arrow[0], f"{self._arrow[1]}/{key}"
                fragment = _PARQUET.make_fragment(path, filesystem, file_size=self._sizes[key])
            elif not parts.runs_in(key):
                raise ValueError("opbench gives no file such a name")
            elif (data := self._files.read(key)) is None:
                raise FileNotFoundError(key)
            else:  # In one piece, since a shard may replace it at any time.
                fragment = _PARQUET.make_fragment(_arrow_copy(data))  # type: ignore[arg-type]
            _check(fragment, key.partition("/")[0])
            return TableFile(key, parts.parts_in(key, fragment.metadata), fragment)
        return None

    @contextmanager
    def _checking(self, key: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError) as error:
            if isinstance(error, FileNotFoundError) or _GONE.search(str(error)):
                raise FileNotFoundError(key) from None
            where = f"{self._location}/{key}"
            if "AWS Error" in str(error) or getattr(error, "errno", None):  # The file may be sound.
                raise WorkError(f"{where} cannot be read: {error}") from None
            if not self._arrow:
                raise WorkError(f"{where} is damaged: {error}") from error
            self.skipped[key] = why = " ".join(str(error).split())
            logging.getLogger("opbench").warning("Skipped %r: %s", where, why)


def _arrow_copy(data: bytes) -> pa.Buffer:
    """An Arrow thread that lets go of Python's bytes while Python exits aborts the process."""
    stream = pa.BufferOutputStream()
    stream.write(data)
    return stream.getvalue()


def live_files(files: Mapping[str, TableFile]) -> list[str]:
    """Return the keys of the files that hold some part which no better file holds."""
    held: set[parts.Part] = set()
    keys = []
    for key in sorted(files, key=lambda k: (len(files[k].parts), not parts.part_of(k), k))[::-1]:
        if not files[key].parts <= held:
            held |= files[key].parts
            keys.append(key)
    return keys


def _check(fragment: ds.ParquetFileFragment, table: str) -> None:
    version = (fragment.metadata.metadata or {}).get(FORMAT_KEY, b"none").decode(errors="replace")
    if version != str(FORMAT_VERSION):
        raise ValueError(f"its format is {version}, and this opbench reads {FORMAT_VERSION}")
    schema = fragment.physical_schema
    if lacking := {field.name for field in TABLES[table] if not field.nullable} - {*schema.names}:
        raise ValueError(f"it lacks the column {min(lacking)}")
    pa.unify_schemas([TABLES[table], schema])
