"""`Store`, which reads and writes a store's records and tables, in a folder or on S3."""

import json
import os
import re
import secrets
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from opbench_probe.base.choices import unknown
from opbench_probe.base.protocol import digest
from opbench_tasks.base.errors import DamagedFile, UsageError, WorkError
from opbench_tasks.store import layout
from opbench_tasks.store.files import Files, LocalFiles
from opbench_tasks.store.layout import INCOMING, RUN_ID_PATTERN, track_folder
from opbench_tasks.store.outages import Outbox, RetryingFiles, retry_until_up
from opbench_tasks.store.reader import SkippedFiles, TableReader
from opbench_tasks.store.records import (
    Decision,
    Outcome,
    Plan,
    Receipt,
    ShardRecord,
    Timetable,
    site_page,
)
from opbench_tasks.store.schema import TABLES
from opbench_tasks.store.tables import as_parquet, row_count

FORMAT_VERSION = 2  # Upgrading from format 1 changes only the marker file.
_MARKER = "opbench.json"
_WITHDRAWN = b"null"  # Written over a record that no longer holds, since runs/ allows no deleting.
_ANNOUNCEMENT = rf"{RUN_ID_PATTERN}-[0-9a-f-]+\.json"
# A checksum of the footer's other entries, since Parquet's own checksums cover only data pages.
_CHECKSUM = b"opbench.checksum"
_MANY_BATCHES = 32  # A run with more gets a list of its batches, which speeds up look-ups.
Value = TypeVar("Value")
Record = TypeVar("Record", bound=BaseModel)
Rows = Sequence[Mapping[str, Any]]


class _Marker(BaseModel):
    format: int


class Store:
    def __init__(self, location: str, patient: bool = False, outbox: Path | None = None) -> None:
        """Open the store, and refuse one of a newer format.

        If `patient`, requests are retried for as long as S3 is down. With an `outbox` folder, rows
        are saved there during an outage, so that writing them never blocks.
        """
        self.location = location.rstrip("/")
        self._files_without_retry = _open_files(location)
        self.files: Files = (
            RetryingFiles(self._files_without_retry) if patient else self._files_without_retry
        )
        self._patient, self.skipped = patient, SkippedFiles(self.location)
        self.outbox = None
        if outbox and location.startswith("s3://"):
            name = digest(self.location, os.environ.get("AWS_ENDPOINT_URL"))
            self.outbox = Outbox(outbox / name, self._deliver)
        marker = self.read_or_skip(_Marker, _MARKER)
        if marker and not 1 <= marker.format <= FORMAT_VERSION:
            raise UsageError(
                f"the store {location} has format {marker.format}, and this opbench reads up to "
                f"{FORMAT_VERSION}: upgrade opbench"
            )

    def open_for_writing(self) -> None:
        """Create the store or upgrade its format, and check that it can be written and listed."""
        if _MARKER not in self.skipped:  # An unreadable marker may be a user's file: leave it.
            self.write_record(_MARKER, _Marker(format=FORMAT_VERSION))
        self.run_ids()

    def check_worker_can_write(self) -> None:
        self.files.write(layout.WRITABLE, b"")

    def name_foreign_files(self) -> None:
        """Warn of each file in the store's folders that opbench did not write."""
        for folder in layout.FOLDERS:
            self.skipped.add_foreign(self.files.sizes(folder))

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
        """Store the plan. If the run is being resumed, overwrite its outcome with `null`."""
        batches = {b.number: [c.case_name for c in b.cases] for s in plan.shards for b in s.batches}
        if len(batches) > _MANY_BATCHES:
            self.files.write(layout.batches_key(plan.run_id), json.dumps(batches).encode())
        self.write_plan(plan)
        if self.files.read(key := f"runs/{plan.run_id}/outcome.json"):
            self.files.write(key, _WITHDRAWN)

    def has_shards(self, run_id: str) -> bool:
        with suppress(UsageError):
            return bool(self.read_plan(run_id).shards)
        return False

    def read_plan(self, run_id: str) -> Plan:
        key = f"runs/{run_id}/plan.json"
        if re.fullmatch(RUN_ID_PATTERN, run_id) and (plan := self.read_record(Plan, key)):
            if plan.run_id != run_id:
                raise DamagedFile(f"{self.location}/{key} is the plan of the run {plan.run_id!r}")
            for number in plan.scouts:
                plan = plan.with_batches(number, self.read_shard_record(run_id, number).batches)
            return plan
        raise UsageError(f"{self.location}: {unknown('run', run_id, self.run_ids())}")

    def write_shard_record(self, run_id: str, shard: int, record: ShardRecord) -> None:
        self.write_record(f"{INCOMING}/{run_id}/shard-{shard}.json", record)

    def read_shard_record(self, run_id: str, shard: int) -> ShardRecord:
        keys = f"{INCOMING}/{run_id}/shard-{shard}.json", f"runs/{run_id}/shards/{shard}.json"
        return next(filter(None, (self.read_or_skip(ShardRecord, k) for k in keys)), ShardRecord())

    def mark_finished(self, run_id: str, shard: int) -> None:
        """Upload the shard's waiting rows, and then record that the shard has finished."""
        self.empty_outbox()
        self.files.write(f"{INCOMING}/{run_id}/finished-{shard}", b"finished\n")

    def empty_outbox(self) -> None:
        if self.outbox:
            retry_until_up(self.outbox.send)

    def try_to_send(self) -> None:
        """Try once to upload the outbox. The machine's next shard uploads whatever remains."""
        if self.outbox:
            with suppress(WorkError):
                self.outbox.send()

    def finished_shards(self, run_id: str) -> set[int]:
        names = self.files.names(f"{INCOMING}/{run_id}", "finished-")
        names += self.files.names(f"runs/{run_id}/finished")
        return {int(n) for name in names if (n := name.removeprefix("finished-")).isdecimal()}

    def write_timetable(self, timetable: Timetable) -> None:
        self.files.write("schedules.json", timetable.model_dump_json(indent=1).encode())

    def read_timetable(self) -> Timetable:
        return self.read_or_skip(Timetable, "schedules.json") or Timetable(since={})

    def write_outcome(self, outcome: Outcome, summary: str) -> None:
        folder = f"runs/{outcome.run_id}"
        self.files.write(f"{folder}/summary.md", summary.encode())
        self.files.write(f"{folder}/outcome.json", outcome.model_dump_json(indent=1).encode())

    def read_outcome(self, run_id: str) -> Outcome | None:
        outcome = self.read_or_skip(Outcome, key := f"runs/{run_id}/outcome.json")
        if outcome and outcome.run_id != run_id:
            self.skipped.add(key, f"is the outcome of the run {outcome.run_id!r}")
            return None
        return outcome

    def write_receipt(self, run_id: str, destination: str, receipt: Receipt) -> None:
        key = f"runs/{run_id}/posts/{destination}.json"
        self.files.write(key, receipt.model_dump_json(indent=1).encode())

    def read_receipt(self, run_id: str, destination: str) -> Receipt | None:
        return self.read_or_skip(Receipt, f"runs/{run_id}/posts/{destination}.json")

    def write_site(self, track: str, page: str) -> None:
        self.files.write(f"site/{site_page(track)}", page.encode())

    def write_results(self, run_id: str, batch: int, rows: Rows) -> None:
        """Upload a batch's results. Writing the batch again replaces its file."""
        self._upload_rows("results", run_id, batch, rows)

    def read_results(
        self, run_id: str, columns: list[str] | None = None, batches: set[int] | None = None
    ) -> list[dict[str, Any]]:
        """Read a run's results.

        `batches` limits which files of incoming/ are read. Rows that have already been gathered
        into the table are returned whatever their batch.
        """
        return self._rows_of_run("results", run_id, columns, batches)

    def write_calls(self, run_id: str, batch: int, rows: Rows) -> None:
        self._upload_rows("calls", run_id, batch, rows)

    def read_calls(self, run_id: str, batches: set[int] | None = None) -> list[dict[str, Any]]:
        return self._rows_of_run("calls", run_id, None, batches)

    def write_shard_rows(self, table: str, run_id: str, shard: int, rows: Rows) -> None:
        """Upload all the rows that a shard has so far for `comparisons`, `metrics` or `leads`."""
        self._upload_rows(table, run_id, shard, rows)

    def read_shard_rows(
        self,
        table: str,
        run_id: str,
        columns: list[str] | None = None,
        shards: set[int] | None = None,
    ) -> list[dict[str, Any]]:
        return self._rows_of_run(table, run_id, columns, shards)

    def read_tables(self, use: Callable[[TableReader], Value]) -> Value:
        """Call `use` with a reader. It is called again if a file is damaged, or after an outage."""

        def attempt() -> Value:
            # The reader's threads must not retry, since a deadline interrupts only the main thread.
            reader = TableReader(self._files_without_retry, self.skipped)
            return reader.read(lambda: use(reader))

        return retry_until_up(attempt) if self._patient else attempt()

    def require_whole(self, run_id: str) -> None:
        """Raise if one of the run's files has been skipped as damaged."""
        for key, why in self.skipped.items():
            first, last = layout.runs_in(key) or ("", "")
            is_needed = layout.is_ours(key) and "/posts/" not in key and "outcome" not in key
            if is_needed and (f"/{run_id}/" in key or first <= run_id <= last):
                raise DamagedFile(why)

    def tracks(self) -> list[str]:
        names = self.files.names("tracks")
        return [unquote(name.removeprefix("track=")) for name in names if name.startswith("track=")]

    def finished_runs(self, track: str) -> list[str]:
        """List the ids of the track's finished runs, the oldest first."""
        names = (name.removesuffix(".parquet") for name in self.files.names(track_folder(track)))
        return [name for name in names if re.fullmatch(RUN_ID_PATTERN, name)]

    def write_series(self, track: str, run_id: str, table: pa.Table) -> None:
        notes: Any = table.schema.metadata or {}
        table = table.replace_schema_metadata(notes | {_CHECKSUM: _checksum(notes)})
        self.files.write(f"{track_folder(track)}/{run_id}.parquet", as_parquet(table))

    def read_series(self, track: str, run_id: str, columns: list[str] | None = None) -> pa.Table:
        key = f"{track_folder(track)}/{run_id}.parquet"
        try:
            data = pa.BufferReader(self.files.read(key) or b"")
            file = pq.ParquetFile(data, page_checksum_verification=True)
            table = file.read(columns, use_threads=False)
            notes = table.schema.metadata or {}
            if notes.get(_CHECKSUM) not in (None, _checksum(notes)):
                raise ValueError("its footer does not match its checksum")
            return table
        except (pa.ArrowException, OSError, ValueError) as error:
            raise DamagedFile(f"{self.location}/{key} is damaged: {error}") from error

    def announcement_names(self, track: str) -> list[str]:
        """List the names of the track's announcements. Each starts with the id of its run."""
        names = self.files.names(track_folder(track, "announced"))
        return [n.removesuffix(".json") for n in names if re.fullmatch(_ANNOUNCEMENT, n)]

    def write_announcement(self, track: str, name: str, record: BaseModel) -> None:
        self.write_record(f"{track_folder(track, 'announced')}/{name}.json", record)

    def read_announcement(self, kind: type[Record], track: str, name: str) -> Record | None:
        return self.read_record(kind, f"{track_folder(track, 'announced')}/{name}.json")

    def write_decision(self, decision: Decision, folder: str = "decisions") -> None:
        name = f"{decision.made_at:%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}.json"
        self.files.write(f"{folder}/{name}", decision.model_dump_json(indent=1).encode())

    def read_decisions(self) -> tuple[list[Decision], list[str]]:
        """Return all decisions, the oldest first, and a warning for each file that is invalid."""
        decisions, skipped = list[Decision](), []
        for name in (name for name in self.files.names("decisions") if name.endswith(".json")):
            try:
                decisions += filter(None, [self.read_record(Decision, f"decisions/{name}")])
            except DamagedFile:
                skipped.append(
                    f"{self.location}/decisions/{name} is not a valid decision, and is skipped"
                )
        return decisions, skipped

    def write_record(self, key: str, record: BaseModel) -> None:
        self.files.write(key, record.model_dump_json().encode())

    def read_or_skip(self, kind: type[Record], key: str) -> Record | None:
        """Read a record. If it is damaged, warn of that and return None."""
        try:
            return self.read_record(kind, key)
        except DamagedFile as error:
            self.skipped.add(key, str(error).removeprefix(f"{self.location}/{key} "))
            return None

    def read_record(self, kind: type[Record], key: str) -> Record | None:
        data = self.files.read(key)
        try:
            return None if data is None or data == _WITHDRAWN else kind.model_validate_json(data)
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
            raise DamagedFile(f"{self.location}/{key} is damaged: {cause}") from None

    def _rows_of_run(
        self, table: str, run_id: str, columns: list[str] | None, only: set[int] | None
    ) -> list[dict[str, Any]]:
        return self.read_tables(lambda r: r.rows_of_run(table, run_id, columns, only)).to_pylist()

    def _upload_rows(self, table: str, run_id: str, number: int, rows: Rows) -> None:
        data = as_parquet(pa.Table.from_pylist([dict(row) for row in rows], schema=TABLES[table]))
        key = layout.incoming_key(table, run_id, number)
        (self.outbox.put if self.outbox else self._deliver)(key, data)

    def _deliver(self, key: str, data: bytes) -> None:
        """Upload a file to incoming/, unless the one that is there has more rows.

        A batch's file only ever grows, so a smaller one is an old version that waited in an outbox.
        """
        # Rows that a release of format 1 left in the outbox are still under that format's key.
        if part := layout.PART_FILE.fullmatch(key):
            key = layout.incoming_key(part[1], part[2], int(part[3]))
        if row_count(data) >= row_count(self._files_without_retry.read(key)):
            self._files_without_retry.write(key, data)


def _open_files(location: str) -> Files:
    if re.match(r"s3://[\w.-]+(/|$)", location):
        # Imported late, since botocore is slow to import.
        from opbench_tasks.store.s3 import S3Files

        return S3Files(location)
    if "://" in location:  # The message does not quote it, since a URL may contain a password.
        raise UsageError("the store must be a folder or s3://bucket/prefix")
    return LocalFiles(Path(location))


def _checksum(notes: Mapping[bytes, bytes]) -> bytes:
    return b"%d" % zlib.crc32(b"".join(notes[name] for name in sorted(notes.keys() - {_CHECKSUM})))
