"""Opens a whole table as an Arrow dataset, in which each row stands once."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.dataset as ds

from opbench_tasks.errors import WorkError
from opbench_tasks.store import parts
from opbench_tasks.store.schema import FORMAT_KEY, FORMAT_VERSION, TABLES
from opbench_tasks.store.store import Store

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


class Scan:
    """A file that is damaged, or not opbench's, is named once and left out from then on."""

    def __init__(self, store: Store) -> None:
        self._store, self._sizes = store, dict[str, int]()
        self._filesystem, self._root = store.files.arrow()
        self._in_use: list[TableFile] = []
        self.skipped: dict[str, str] = {}

    def keys(self, table: str) -> list[str]:
        sizes = self._store.files.sizes(table)
        self._sizes |= sizes
        return sorted(sizes)

    def open(self, keys: Iterable[str]) -> dict[str, TableFile]:
        with ThreadPoolExecutor(_THREADS) as threads:
            files = threads.map(self._open, [key for key in keys if key not in self.skipped])
            return {file.key: file for file in files if file}

    def whole(self, file: TableFile) -> pa.Table | None:
        with self._skipping(file.key):
            return file.fragment.to_table()
        return None

    def read(self, tables: Iterable[str], use: Callable[[list[str]], Value]) -> Value:
        """`use` makes datasets of the keys that it is given. It may be called again."""

        def attempt(keys: list[str]) -> Value:
            while True:
                self._in_use = []
                try:
                    return use(keys)
                except FileNotFoundError:
                    raise
                except (pa.ArrowException, OSError) as error:  # A footer was sound, but no more.
                    if sum(self.whole(file) is None for file in self._in_use) == 0:
                        raise WorkError(f"{self._store.location} cannot be read: {error}") from None

        names = list(tables)
        return parts.undisturbed(attempt, lambda: [k for name in names for k in self.keys(name)])

    def dataset(self, table: str, keys: Iterable[str]) -> ds.Dataset:
        opened = self.open(key for key in keys if key.startswith(f"{table}/"))
        files = [opened[key] for key in sorted(counting(opened))]
        self._in_use += files
        schema = TABLES[table].remove_metadata()
        dataset = ds.FileSystemDataset([file.fragment for file in files], schema, _PARQUET)
        if parts.overlap([file.parts for file in files]):
            return ds.dataset(parts.joined([dataset.to_table()]))
        return dataset

    def _open(self, key: str) -> TableFile | None:
        with self._skipping(key):
            fragment: Any
            if parts.span_of(key):
                path, size = f"{self._root}/{key}", self._sizes[key]
                fragment = _PARQUET.make_fragment(path, self._filesystem, file_size=size)
            elif not parts.part_of(key):
                raise ValueError("opbench gives no file such a name")
            elif (data := self._store.files.read(key)) is None:
                raise FileNotFoundError(key)
            else:  # In one piece, since a shard may replace it at any time.
                fragment = _PARQUET.make_fragment(_arrow_copy(data))  # type: ignore[arg-type]
            _check(fragment, key.partition("/")[0])
            return TableFile(key, parts.parts_in(key, fragment.metadata), fragment)
        return None

    @contextmanager
    def _skipping(self, key: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError) as error:
            if isinstance(error, FileNotFoundError) or _GONE.search(str(error)):
                raise FileNotFoundError(key) from None
            where = f"{self._store.location}/{key}"
            if "AWS Error" in str(error) or getattr(error, "errno", None):  # The file may be sound.
                raise WorkError(f"{where} cannot be read: {error}") from None
            self.skipped[key] = why = " ".join(str(error).split())
            logging.getLogger("opbench").warning("Skipped %r: %s", where, why)


def _arrow_copy(data: bytes) -> pa.Buffer:
    """An Arrow thread that lets go of Python's bytes while Python exits aborts the process."""
    stream = pa.BufferOutputStream()
    stream.write(data)
    return stream.getvalue()


def counting(files: dict[str, TableFile]) -> list[str]:
    return parts.counting({key: file.parts for key, file in files.items()})


def _check(fragment: ds.ParquetFileFragment, table: str) -> None:
    version = (fragment.metadata.metadata or {}).get(FORMAT_KEY, b"none").decode(errors="replace")
    if version != str(FORMAT_VERSION):
        raise ValueError(f"its format is {version}, and this opbench reads {FORMAT_VERSION}")
    schema = fragment.physical_schema
    if lacking := {field.name for field in TABLES[table] if not field.nullable} - {*schema.names}:
        raise ValueError(f"it lacks the column {min(lacking)}")
    pa.unify_schemas([TABLES[table], schema])
