"""Stores imported results as runs of the track `imported`, apart from any nightly's series."""

import logging
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from opbench_probe.base.choices import MODES, unknown
from opbench_probe.base.protocol import digest
from opbench_tasks.base.cases import Case, Selection
from opbench_tasks.base.errors import UsageError
from opbench_tasks.base.verdicts import Status
from opbench_tasks.base.wording import count
from opbench_tasks.store.gathering import gather
from opbench_tasks.store.records import Batch, Outcome, Plan, Shard, run_time
from opbench_tasks.store.store import Store
from opbench_tasks.tools.analysis.rows import parse_day
from opbench_tasks.tools.importing.runs import Key, Run, key, read_runs

_IMPORTED, _METHOD, _UNKNOWN = "imported", "operator_benchmark", "unknown"
_CONTENT = ("case_id", "samples_us", "torch_version", "testbed")
_DIGEST_CHARS = 7  # An imported run's id ends in this many digits of its rows' digest.
Row = dict[str, Any]
_log = logging.getLogger("opbench")


@dataclass(frozen=True)
class ImportedRun:
    """One row of the output of `opbench import`."""

    file: str
    run_id: str
    cases: int
    added: int


def import_files(
    location: str,
    files: Sequence[Path],
    day: str | None,
    torch_version: str | None,
    testbed: str | None,
    mode: str,
) -> list[ImportedRun]:
    """Import the files' runs, skipping what is already stored.

    Every file is parsed before anything is written, so an invalid file leaves the store unchanged.
    """
    given = parse_day("--date", day) if day else None
    if given and not date(2000, 1, 1) <= given <= datetime.now(UTC).date() + timedelta(days=1):
        raise UsageError(f"--date {given} is before the year 2000 or in the future")
    if mode not in MODES:
        raise UsageError(f"--mode: {unknown('mode', mode, MODES)}")
    runs = _read_all(files, mode)
    for flag, value in ("--torch-version", torch_version), ("--testbed", testbed):
        if not value:
            _log.warning("%s was not given, so its value is stored as %s", flag, _UNKNOWN)
    origin = {"torch_version": torch_version or _UNKNOWN, "testbed": testbed or _UNKNOWN}

    store = Store(location)
    store.open_for_writing()
    known, imported = defaultdict(list), []
    for run_id in store.run_ids():
        known[run_id[-_DIGEST_CHARS:]].append(run_id)
    for run in runs:
        stated_day, rows = run.readings[0].day or given, _rows(run, origin)
        run_id, stored = _already_imported(store, known, rows, stated_day)
        if rest := rows[stored:]:
            started_at = datetime.combine(stated_day or _saved_on(run.file), time(), UTC)
            if not stated_day:
                _log.warning("--date was not given, so %s is dated %s", run.file, started_at.date())
            *_, suffix = _running_digests(rest)
            run_id = f"{started_at + timedelta(seconds=run.number):%Y%m%d-%H%M%S}-{suffix}"
            # Reuse the run of a killed import. It has no outcome, and its date may differ if the
            # file has been saved again since.
            begun = (r for r in _of_day(known[suffix], stated_day) if not store.read_outcome(r))
            _store_run(store, run_id := next(begun, run_id), rest)
            known[suffix].append(run_id)
        imported.append(ImportedRun(str(run.file), run_id, len(rows), len(rest)))
    return imported


def _already_imported(
    store: Store, known: Mapping[str, list[str]], rows: list[Row], day: date | None
) -> tuple[str, int]:
    """Return the last run that imported some of these rows, and how many are already stored.

    The stored rows are always the first ones, since a file only grows at its end.
    """
    run_id, stored, start = "", 0, -1
    while stored > start:
        start = stored
        for size, suffix in enumerate(_running_digests(rows[start:]), 1):
            for other in _of_day(known.get(suffix, []), day):
                if (outcome := store.read_outcome(other)) and outcome.planned == size:
                    run_id, stored = other, start + size
    return run_id, stored


def _running_digests(rows: list[Row]) -> Iterator[str]:
    """Yield, for each row, a digest of it and of all the rows before it."""
    chain = ""
    for row in rows:
        chain = digest(chain, *(row[name] for name in _CONTENT))
        yield chain[:_DIGEST_CHARS]


def _of_day(run_ids: list[str], day: date | None) -> list[str]:
    """Keep the runs of that day or, if no day was stated, all of them.

    A file's modification time is not used as its day, since copying the file changes that time.
    """
    return [run_id for run_id in run_ids if not day or run_time(run_id).date() == day]


def _read_all(files: Sequence[Path], mode: str) -> list[Run]:
    runs, problems = [], []
    for file in files:
        try:
            runs += read_runs(file, mode)
        except UsageError as problem:
            problems.append(str(problem))
    if problems:
        raise UsageError("\n".join([*problems, "Nothing was imported"]))
    return runs


def _saved_on(file: Path) -> date:
    return datetime.fromtimestamp(file.stat().st_mtime, UTC).date()


def _rows(run: Run, origin: dict[str, str]) -> list[Row]:
    common: Row = origin | {"track": _IMPORTED, "pool": _IMPORTED, "target": _IMPORTED}
    common |= {"method_version": _METHOD, "allocator": "default", "threads": 0, "duration_s": 0}
    common |= {"build_id": digest(origin["torch_version"]), "versions": {}, "pinned_cores": []}
    seen, rows = Counter[Key](), []
    for reading in run.readings:
        seen[key(reading)] += 1
        case_id = digest(_METHOD, key(reading), seen[key(reading)])
        case = Case(
            case_id=case_id,
            case_name=reading.name,
            op=reading.operator,
            tag=reading.tag or _UNKNOWN,
            file=run.file.name,
            config_id=case_id,
            **{n: getattr(reading, n) for n in ("device", "direction", "params")},
            **{n: getattr(reading, n) for n in ("framework", "mode")},
        )
        times = {"median_us": statistics.median(reading.times_us), "samples_us": [reading.times_us]}
        rows.append(common | vars(case) | times | {"status": Status.OK, "case": case})
    return rows


def _store_run(store: Store, run_id: str, rows: list[Row]) -> None:
    """Store the rows as one run. The outcome is written last, so a killed import can be rerun."""
    cases, started_at = [row["case"] for row in rows], run_time(run_id)
    tags = {case.tag for case in cases}
    tag = tags.pop() if len(tags) == 1 else "all"
    batch = Batch(number=0, op=_IMPORTED, device=cases[0].device, cases=cases)
    named: dict[str, Any] = {"run_id": run_id, "started_at": started_at, "track": _IMPORTED}
    shards = [Shard(number=0, pool=_IMPORTED, batches=[batch])]
    planned = {"selection": Selection(tag), "shards": shards, "size": len(cases)}
    planned |= {"broken_files": [], "paired": False, "imported": True}
    store.write_plan(plan := Plan.model_validate(named | planned))
    store.write_results(run_id, 0, [row | named for row in rows])
    store.mark_finished(run_id, 0)
    gather(store, plan)
    outcome = Outcome(
        **named,
        tag=tag,
        finished_at=datetime.now(UTC),
        headline=f"Imported {count(len(cases), 'case')}",
        action_needed=False,
        failure=None,
        torch_versions=[rows[0]["torch_version"]],
        planned=len(cases),
        statuses={Status.OK: len(cases)},
        lost_case_ids=[],
        shard_problems={},
    )
    store.write_outcome(outcome, f"{outcome.headline}\n")
