"""The layout of a store, over either kind of files."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from opbench_probe.choices import unknown
from opbench_tasks.errors import UsageError, WorkError
from opbench_tasks.store.files import Files, LocalFiles
from opbench_tasks.store.records import RUN_ID_PATTERN, Outcome, Plan
from opbench_tasks.store.schema import FORMAT_VERSION, RESULTS

_MARKER = "opbench.json"
Record = TypeVar("Record", bound=BaseModel)


class Store:
    def __init__(self, location: str) -> None:
        self.location = location.rstrip("/")
        self._files = _open_files(location)
        marker = self._files.read(_MARKER)
        try:
            version = FORMAT_VERSION if marker is None else json.loads(marker)["format"]
        except (ValueError, LookupError, TypeError):
            raise UsageError(f"{self.location}/{_MARKER} is damaged, or not opbench's") from None
        if version != FORMAT_VERSION:
            raise UsageError(
                f"the store {location} has format {version}, and this opbench reads "
                f"{FORMAT_VERSION}: upgrade opbench"
            )

    def open_for_writing(self) -> None:
        """Create the store if need be, and prove that it can be written and listed."""
        self._files.write(_MARKER, json.dumps({"format": FORMAT_VERSION}).encode())
        self.run_ids()

    def run_ids(self) -> list[str]:
        """Oldest first."""
        return [name for name in self._files.names("runs") if re.fullmatch(RUN_ID_PATTERN, name)]

    def write_plan(self, plan: Plan) -> None:
        self._files.write(f"runs/{plan.run_id}/plan.json", plan.model_dump_json().encode())

    def read_plan(self, run_id: str) -> Plan:
        if re.fullmatch(RUN_ID_PATTERN, run_id) and (plan := self._read(Plan, run_id, "plan")):
            return plan
        raise UsageError(f"{self.location}: {unknown('run', run_id, self.run_ids())}")

    def write_outcome(self, outcome: Outcome, summary: str) -> None:
        folder = f"runs/{outcome.run_id}"
        self._files.write(f"{folder}/summary.md", summary.encode())
        self._files.write(f"{folder}/outcome.json", outcome.model_dump_json(indent=1).encode())

    def read_outcome(self, run_id: str) -> Outcome | None:
        return self._read(Outcome, run_id, "outcome")

    def write_results(self, run_id: str, batch: int, rows: Sequence[Mapping[str, Any]]) -> None:
        """A batch always has the same file, so writing it again doubles no row."""
        table = pa.Table.from_pylist([dict(row) for row in rows], schema=RESULTS)
        buffer = io.BytesIO()
        pq.write_table(table, buffer, compression="zstd")
        self._files.write(_results_key(run_id, batch), buffer.getvalue())

    def stored_batches(self, run_id: str) -> set[int]:
        names = self._files.names(_partition(run_id), prefix=run_id)
        matches = (re.fullmatch(rf"{run_id}-(\d+)\.parquet", name) for name in names)
        return {int(match[1]) for match in matches if match}

    def read_results(self, run_id: str, columns: list[str] | None = None) -> list[dict[str, Any]]:
        rows = []
        for batch in sorted(self.stored_batches(run_id)):
            key = _results_key(run_id, batch)
            try:
                file = pq.ParquetFile(pa.BufferReader(self._files.read(key) or b""))
                rows += file.read(columns, use_threads=False).to_pylist()
            except (pa.ArrowException, OSError) as error:
                raise WorkError(f"{self.location}/{key} is damaged: {error}") from error
        return rows

    def _read(self, kind: type[Record], run_id: str, name: str) -> Record | None:
        key = f"runs/{run_id}/{name}.json"
        data = self._files.read(key)
        try:
            return None if data is None else kind.model_validate_json(data)
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise WorkError(f"{self.location}/{key} is damaged: {cause}") from None


def _open_files(location: str) -> Files:
    if re.match(r"s3://[\w.-]+(/|$)", location):
        from opbench_tasks.store.s3 import S3Files  # A local store is spared importing boto3.

        return S3Files(location)
    if "://" in location:  # It is not repeated, since a URL may hold a password.
        raise UsageError("the store must be a folder or s3://bucket/prefix")
    return LocalFiles(Path(location))


def _partition(run_id: str) -> str:
    return f"results/month={run_id[:4]}-{run_id[4:6]}"


def _results_key(run_id: str, batch: int) -> str:
    return f"{_partition(run_id)}/{run_id}-{batch:05}.parquet"
