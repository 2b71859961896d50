"""The layout of a store, over either kind of files."""

import io
import json
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from opbench_probe.choices import unknown
from opbench_probe.protocol import digest
from opbench_tasks.base.errors import DamagedFile, UsageError, WorkError
from opbench_tasks.store.files import Files, LocalFiles
from opbench_tasks.store.outages import Outbox, PatientFiles, patiently
from opbench_tasks.store.parts import Part, part_key, part_of
from opbench_tasks.store.reader import TableReader
from opbench_tasks.store.records import (
    RUN_ID_PATTERN,
    Decision,
    Outcome,
    Plan,
    Receipt,
    ShardRecord,
    Timetable,
    site_page,
)
from opbench_tasks.store.schema import FORMAT_VERSION, TABLES

_MARKER = "opbench.json"
_WITHDRAWN = b"null"
_ANNOUNCEMENT = rf"{RUN_ID_PATTERN}-[0-9a-f-]+\.json"
Record = TypeVar("Record", bound=BaseModel)
Rows = Sequence[Mapping[str, Any]]


class Store:
    def __init__(self, location: str, patient: bool = False, outbox: Path | None = None) -> None:
        """A patient store waits for S3 to come back. With an outbox, writing rows never waits."""
        self.location = location.rstrip("/")
        self._impatient = _open_files(location)
        self.files: Files = PatientFiles(self._impatient) if patient else self._impatient
        self._reader = TableReader(self.files, self.location)
        self._is_merged = TableReader(self._impatient, self.location).is_merged
        self.outbox = None
        if outbox and location.startswith("s3://"):
            name = digest(self.location, os.environ.get("AWS_ENDPOINT_URL"))
            self.outbox = Outbox(outbox / name, self._deliver)
        marker = self.files.read(_MARKER)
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
        self.files.write(_MARKER, json.dumps({"format": FORMAT_VERSION}).encode())
        self.run_ids()
        self._empty_outbox()

    def run_ids(self) -> list[str]:
        """List the ids of all runs, the oldest first."""
        return [name for name in self.files.names("runs") if re.fullmatch(RUN_ID_PATTERN, name)]

    def latest_run(self) -> str:
        if run_ids := self.run_ids():
            return run_ids[-1]
        raise UsageError(f"the store {self.location} holds no run: start one with opbench run")

    def write_plan(self, plan: Plan) -> None:
        self.files.write(f"runs/{plan.run_id}/plan.json", plan.model_dump_json().encode())

    def start_run(self, plan: Plan) -> None:
        """Store the plan, and withdraw any earlier outcome. A worker may not delete that."""
        self.write_plan(plan)
        if self.files.read(key := f"runs/{plan.run_id}/outcome.json"):
            self.files.write(key, _WITHDRAWN)

    def has_shards(self, run_id: str) -> bool:
        return run_id in self.run_ids() and bool(self.read_plan(run_id).shards)

    def read_plan(self, run_id: str) -> Plan:
        key = f"runs/{run_id}/plan.json"
        if re.fullmatch(RUN_ID_PATTERN, run_id) and (plan := self.read_record(Plan, key)):
            for number in plan.scouts:
                plan = plan.with_batches(number, self.read_shard_record(run_id, number).batches)
            return plan
        raise UsageError(f"{self.location}: {unknown('run', run_id, self.run_ids())}")

    def write_shard_record(self, run_id: str, shard: int, record: ShardRecord) -> None:
        self.write_record(f"runs/{run_id}/shards/{shard}.json", record)

    def read_shard_record(self, run_id: str, shard: int) -> ShardRecord:
        return self.read_record(ShardRecord, f"runs/{run_id}/shards/{shard}.json") or ShardRecord()

    def mark_finished(self, run_id: str, shard: int) -> None:
        """Say that all of a shard's rows are in the store, once they are."""
        self._empty_outbox()
        self.files.write(f"runs/{run_id}/finished/{shard}", b"finished\n")

    def try_to_send(self) -> None:
        """Try the outbox a last time. What stays there goes with the machine's next shard."""
        if self.outbox:
            with suppress(WorkError):
                self.outbox.send()

    def finished_shards(self, run_id: str) -> set[int]:
        return {int(n) for n in self.files.names(f"runs/{run_id}/finished") if n.isdecimal()}

    def write_timetable(self, timetable: Timetable) -> None:
        self.files.write("schedules.json", timetable.model_dump_json(indent=1).encode())

    def read_timetable(self) -> Timetable:
        return self.read_record(Timetable, "schedules.json") or Timetable(since={})

    def write_outcome(self, outcome: Outcome, summary: str) -> None:
        folder = f"runs/{outcome.run_id}"
        self.files.write(f"{folder}/summary.md", summary.encode())
        self.files.write(f"{folder}/outcome.json", outcome.model_dump_json(indent=1).encode())

    def read_outcome(self, run_id: str) -> Outcome | None:
        return self.read_record(Outcome, f"runs/{run_id}/outcome.json")

    def write_receipt(self, run_id: str, destination: str, receipt: Receipt) -> None:
        key = f"runs/{run_id}/posts/{destination}.json"
        self.files.write(key, receipt.model_dump_json(indent=1).encode())

    def read_receipt(self, run_id: str, destination: str) -> Receipt | None:
        return self.read_record(Receipt, f"runs/{run_id}/posts/{destination}.json")

    def write_site(self, track: str, page: str) -> None:
        self.files.write(f"site/{site_page(track)}", page.encode())

    def write_results(self, run_id: str, batch: int, rows: Rows) -> None:
        """A batch always has the same file, so writing it again doubles no row."""
        self._write_part("results", (run_id, batch), rows)

    def read_results(
        self, run_id: str, columns: list[str] | None = None, batches: set[int] | None = None
    ) -> list[dict[str, Any]]:
        return self._reader.rows_of_run("results", run_id, columns, batches)

    def write_calls(self, run_id: str, batch: int, rows: Rows) -> None:
        self._write_part("calls", (run_id, batch), rows)

    def read_calls(self, run_id: str, batches: set[int] | None = None) -> list[dict[str, Any]]:
        return self._reader.rows_of_run("calls", run_id, None, batches)

    def write_comparisons(self, run_id: str, shard: int, rows: Rows) -> None:
        self._write_part("comparisons", (run_id, shard), rows)

    def read_comparisons(
        self, run_id: str, columns: list[str] | None = None, shards: set[int] | None = None
    ) -> list[dict[str, Any]]:
        return self._reader.rows_of_run("comparisons", run_id, columns, shards)

    def scanner(self) -> TableReader:
        """Return a reader for the rows of many runs."""
        return TableReader(self.files, self.location, scanning=True)

    def tracks(self) -> list[str]:
        names = self.files.names("tracks")
        return [unquote(name.removeprefix("track=")) for name in names if name.startswith("track=")]

    def finished_runs(self, track: str) -> list[str]:
        """List the ids of the track's finished runs, the oldest first."""
        names = (name.removesuffix(".parquet") for name in self.files.names(_track_folder(track)))
        return [name for name in names if re.fullmatch(RUN_ID_PATTERN, name)]

    def write_series(self, track: str, run_id: str, table: pa.Table) -> None:
        self.files.write(f"{_track_folder(track)}/{run_id}.parquet", _parquet(table))

    def read_series(self, track: str, run_id: str, columns: list[str] | None = None) -> pa.Table:
        key = f"{_track_folder(track)}/{run_id}.parquet"
        try:
            file = pq.ParquetFile(pa.BufferReader(self.files.read(key) or b""))
            return file.read(columns, use_threads=False)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise WorkError(f"{self.location}/{key} is damaged: {error}") from error

    def announcement_names(self, track: str) -> list[str]:
        """List the names of the track's announcements. Each starts with the id of its run."""
        names = self.files.names(_track_folder(track, "announced"))
        return [n.removesuffix(".json") for n in names if re.fullmatch(_ANNOUNCEMENT, n)]

    def write_announcement(self, track: str, name: str, record: BaseModel) -> None:
        self.write_record(f"{_track_folder(track, 'announced')}/{name}.json", record)

    def read_announcement(self, kind: type[Record], track: str, name: str) -> Record | None:
        return self.read_record(kind, f"{_track_folder(track, 'announced')}/{name}.json")

    def write_decision(self, decision: Decision) -> None:
        name = f"{decision.made_at:%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}.json"
        self.files.write(f"decisions/{name}", decision.model_dump_json(indent=1).encode())

    def read_decisions(self) -> tuple[list[Decision], list[str]]:
        """Read all decisions, the oldest first, and name the files among them that are none."""
        decisions, skipped = list[Decision](), []
        for name in (name for name in self.files.names("decisions") if name.endswith(".json")):
            try:
                decisions += filter(None, [self.read_record(Decision, f"decisions/{name}")])
            except DamagedFile:
                skipped.append(f"{self.location}/decisions/{name} is no decision, and is skipped")
        return decisions, skipped

    def write_record(self, key: str, record: BaseModel) -> None:
        self.files.write(key, record.model_dump_json().encode())

    def _write_part(self, table: str, part: Part, rows: Rows) -> None:
        data = _parquet(pa.Table.from_pylist([dict(row) for row in rows], schema=TABLES[table]))
        (self.outbox.put if self.outbox else self._deliver)(part_key(table, part), data)

    def _deliver(self, key: str, data: bytes) -> None:
        """A part only grows, and is whole once merged. One that comes late must undo neither."""
        stored, part = self._impatient.read(key), part_of(key)
        assert part
        is_late = _row_count(data) < _row_count(stored)
        if not is_late and (stored or not self._is_merged(key.partition("/")[0], part)):
            self._impatient.write(key, data)

    def _empty_outbox(self) -> None:
        if self.outbox:
            patiently(self.outbox.send)

    def read_record(self, kind: type[Record], key: str) -> Record | None:
        data = self.files.read(key)
        try:
            return None if data is None or data == _WITHDRAWN else kind.model_validate_json(data)
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise DamagedFile(f"{self.location}/{key} is damaged: {cause}") from None


def _open_files(location: str) -> Files:
    if re.match(r"s3://[\w.-]+(/|$)", location):
        from opbench_tasks.store.s3 import S3Files  # A local store is spared importing boto3.

        return S3Files(location)
    if "://" in location:  # It is not repeated, since a URL may hold a password.
        raise UsageError("the store must be a folder or s3://bucket/prefix")
    return LocalFiles(Path(location))


def _parquet(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="zstd", write_page_checksum=True)
    return buffer.getvalue()


def _row_count(data: bytes | None) -> int:
    try:
        return pq.read_metadata(pa.BufferReader(data or b"")).num_rows
    except (pa.ArrowException, OSError):
        return 0


def _track_folder(track: str, home: str = "tracks") -> str:
    return f"{home}/track={quote(track, safe='')}"
