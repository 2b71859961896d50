"""Stores old results as runs of their own track and method, which no nightly is compared with."""

import logging
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from opbench_probe.choices import MODES, unknown
from opbench_probe.protocol import digest
from opbench_tasks.analysis.rows import parse_day
from opbench_tasks.cases import Case, Selection
from opbench_tasks.errors import UsageError
from opbench_tasks.importing.runs import Key, Run, key, read_runs
from opbench_tasks.store.records import Batch, Outcome, Plan, Shard, run_time
from opbench_tasks.store.store import Store
from opbench_tasks.wording import count

_IMPORTED, _METHOD, _UNKNOWN = "imported", "operator_benchmark", "unknown"
_log = logging.getLogger("opbench")


@dataclass(frozen=True)
class Imported:
    """One row of `opbench import`."""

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
) -> list[Imported]:
    """Every file is read before anything is written."""
    given = parse_day("--date", day) if day else None
    if given and not 2000 <= given.year <= datetime.now(UTC).year + 1:
        raise UsageError(f"--date {given} is no day on which a benchmark can have run")
    if mode not in MODES:
        raise UsageError(f"--mode: {unknown('mode', mode, MODES)}")
    runs = _read_all(files, mode)
    for flag, value in ("--torch-version", torch_version), ("--testbed", testbed):
        if not value:
            _log.warning("With no %s, it is stored as %s", flag, _UNKNOWN)
    origin = {"torch_version": torch_version or _UNKNOWN, "testbed": testbed or _UNKNOWN}

    store = Store(location)
    store.open_for_writing()
    known, imported = store.run_ids(), []
    for run in runs:
        said = run.readings[0].day or given
        content = [(key(reading), reading.times_us) for reading in run.readings]
        mark = digest(run.number, content, origin)[:7]
        # A file's own date changes when it is copied, so without another any date will do.
        earlier = (r for r in known if r.endswith(mark) and (not said or r[:8] == f"{said:%Y%m%d}"))
        started_at = datetime.combine(said or _saved_on(run.file), time(), UTC)
        started_at += timedelta(seconds=run.number)
        run_id = next(earlier, f"{started_at:%Y%m%d-%H%M%S}-{mark}")
        if new := store.read_outcome(run_id) is None:
            if not said and not run.number:
                _log.warning("With no --date, %s counts as of %s", run.file, started_at.date())
            _store_run(store, run, run_id, origin)
            known.append(run_id)
        imported.append(Imported(str(run.file), run_id, len(run.readings), new * len(run.readings)))
    return imported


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


def _cases(run: Run) -> list[Case]:
    seen, cases = Counter[Key](), []
    for reading in run.readings:
        seen[key(reading)] += 1
        case_id = digest(_METHOD, key(reading), seen[key(reading)])
        cases.append(
            Case(
                case_id=case_id,
                case_name=reading.name,
                op=reading.operator,
                tag=reading.tag or _UNKNOWN,
                file=run.file.name,
                config_id=case_id,
                **{n: getattr(reading, n) for n in ("device", "direction", "params")},
                **{n: getattr(reading, n) for n in ("framework", "mode")},
            )
        )
    return cases


def _store_run(store: Store, run: Run, run_id: str, origin: dict[str, str]) -> None:
    """All its rows are one file, and the outcome comes last: a killed import can be repeated."""
    cases, started_at = _cases(run), run_time(run_id)
    tags = {case.tag for case in cases}
    tag = tags.pop() if len(tags) == 1 else "all"
    batch = Batch(number=0, op=_IMPORTED, device=cases[0].device, cases=cases)
    named: dict[str, Any] = {"run_id": run_id, "started_at": started_at, "track": _IMPORTED}
    shards = [Shard(number=0, pool=_IMPORTED, batches=[batch])]
    planned = {"selection": Selection(tag), "shards": shards, "size": len(cases)}
    store.write_plan(Plan.model_validate(named | planned | {"broken_files": [], "paired": False}))
    common = named | origin | {"pool": _IMPORTED, "target": _IMPORTED, "status": "ok"}
    common |= {"method_version": _METHOD, "allocator": "default", "threads": 0, "duration_s": 0}
    common |= {"build_id": digest(origin["torch_version"]), "versions": {}, "pinned_cores": []}
    rows = [
        common | asdict(case) | {"median_us": statistics.median(times), "samples_us": [times]}
        for case, times in zip(cases, (reading.times_us for reading in run.readings), strict=True)
    ]
    store.write_results(run_id, 0, rows)
    store.mark_finished(run_id, 0)
    outcome = Outcome(
        **named,
        tag=tag,
        finished_at=datetime.now(UTC),
        headline=f"Imported {count(len(cases), 'case')}",
        action_needed=False,
        failure=None,
        torch_versions=[origin["torch_version"]],
        planned=len(cases),
        statuses={"ok": len(cases)},
        lost_case_ids=[],
        shard_problems={},
    )
    store.write_outcome(outcome, f"{outcome.headline}\n")
