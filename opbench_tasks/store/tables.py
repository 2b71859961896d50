"""Reads and writes the rows of one run, wherever compaction has put them."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from opbench_tasks.errors import WorkError
from opbench_tasks.store import parts
from opbench_tasks.store.files import Files


class Tables:
    def __init__(self, files: Files, location: str) -> None:
        self._files, self._location = files, location
        self._merged: dict[str, parts.Parts] = {}

    def rows(
        self, table: str, run_id: str, columns: list[str] | None, only: set[int] | None
    ) -> list[dict[str, Any]]:
        """Those of the parts numbered in `only`, with any that were merged with them."""

        def wanted(part: parts.Part) -> bool:
            return part[0] == run_id and (only is None or part[1] in only)

        def listing() -> list[str]:
            own = self._keys(table, run_id, run_id)
            return own + self._merged_around(table, run_id)

        return parts.undisturbed(lambda keys: self._read(keys, run_id, columns, wanted), listing)

    def deliver(self, key: str, data: bytes) -> None:
        """A part only grows, and is whole once merged. One that comes late must undo neither."""
        stored = self._files.read(key)
        if _row_count(data) >= _row_count(stored) and (stored or not self._is_merged(key)):
            self._files.write(key, data)

    def read_file(self, key: str, columns: list[str] | None) -> pa.Table:
        with self._blaming(key):
            file = pq.ParquetFile(pa.BufferReader(self._files.read(key) or b""))
            return file.read(columns, use_threads=False)

    def _read(
        self,
        keys: list[str],
        run_id: str,
        columns: list[str] | None,
        wanted: Callable[[parts.Part], bool],
    ) -> list[dict[str, Any]]:
        keys = [key for key in keys if not (part := parts.part_of(key)) or wanted(part)]
        files = {key: self._open(key) for key in keys}
        held = {
            key: frozenset(filter(wanted, self._parts(key, file))) for key, file in files.items()
        }
        counting, found = sorted(parts.counting(held)), []
        shared = sum(bool(parts.span_of(key)) for key in counting) > 1
        names = None if shared or columns is None else list({*columns, "run_id"})
        for key in counting:
            with self._blaming(key):
                for batch in files[key].iter_batches(8192, columns=names, use_threads=False):
                    found.append(pa.table(batch.filter(pc.field("run_id") == run_id)))
        found = [parts.joined(found)] if shared else found
        lacking = dict.fromkeys(columns or ())  # An older file has fewer columns.
        found = [
            t.select([c for c in t.column_names if not columns or c in lacking]) for t in found
        ]
        return [lacking | row for table in found for row in table.to_pylist()]

    def _is_merged(self, key: str) -> bool:
        part, table = parts.part_of(key), key.partition("/")[0]
        assert part
        return parts.undisturbed(
            lambda keys: any(part in self._parts(key) for key in keys),
            lambda: self._merged_around(table, part[0]),
        )

    def _merged_around(self, table: str, run_id: str) -> list[str]:
        spans = {key: parts.span_of(key) for key in self._keys(table, run_id, parts.MERGED)}
        return [key for key, span in spans.items() if span and span[0] <= run_id <= span[1]]

    def _keys(self, table: str, run_id: str, prefix: str) -> list[str]:
        folder = parts.partition(table, run_id)
        keys = (f"{folder}/{name}" for name in self._files.names(folder, prefix))
        return [key for key in keys if parts.part_of(key) or parts.span_of(key)]

    def _parts(self, key: str, file: pq.ParquetFile | None = None) -> parts.Parts:
        if key not in self._merged:
            footer = (file or self._open(key)).metadata
            with self._blaming(key):
                self._merged[key] = parts.parts_in(key, footer)
        return self._merged[key]

    def _open(self, key: str) -> pq.ParquetFile:
        if (data := self._files.read(key)) is None:
            raise FileNotFoundError(key)
        with self._blaming(key):
            return pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True)

    @contextmanager
    def _blaming(self, key: str) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError) as error:
            raise WorkError(f"{self._location}/{key} is damaged: {error}") from error


def parquet(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="zstd", write_page_checksum=True)
    return buffer.getvalue()


def _row_count(data: bytes | None) -> int:
    try:
        return pq.read_metadata(pa.BufferReader(data or b"")).num_rows
    except (pa.ArrowException, OSError):
        return 0
