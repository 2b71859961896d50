"""Keeps a track's ledger in the store, as one file for each finished run.

A file says which runs it has taken in. If those are not the ones that count now, since a run was
voided or finished late, the ledger is made again from the last file that agrees. So no run needs a
lock, and none loses another's work.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter

from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.base.verdicts import Status
from opbench_tasks.store.schema import SERIES
from opbench_tasks.store.store import Store
from opbench_tasks.targets.builds import Build
from opbench_tasks.track.alerts import Alert
from opbench_tasks.track.decisions import Decisions
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import read_pool_runs
from opbench_tasks.track.series import Series

_KEY = b"opbench.ledger"


@dataclass
class _Header:
    runs: list[str]
    builds: dict[str, Build]
    last_builds: dict[str, str]
    alerts: list[Alert]


_HEADER = TypeAdapter(_Header)


def read_ledger(store: Store, track: str, before: str | None = None) -> Ledger:
    """The track after all its finished runs, or after those that started before the given one."""
    ledger = Ledger(track, Decisions(store.read_decisions()))
    runs = [run for run in store.finished_runs(track) if run not in ledger.decisions.void]
    runs = [run for run in runs if before is None or run < before]
    for count in range(len(runs), 0, -1):
        try:
            if _restore(ledger, store.read_series(track, runs[count - 1]), runs[:count]):
                break
        except OpbenchError as error:
            ledger.unreadable.append(str(error))
    for run_id in runs[len(ledger.runs) :]:
        _take_in(store, ledger, run_id)
    return ledger


def write_ledger(store: Store, ledger: Ledger) -> None:
    header = _Header(ledger.runs, ledger.needed_builds(), ledger.last_builds, ledger.alerts)
    rows = [vars(series) | {"lineage": series.series_key} for series in ledger.all_series()]
    table = pa.Table.from_pylist(rows, SERIES.with_metadata({_KEY: _HEADER.dump_json(header)}))
    store.write_series(ledger.track, ledger.runs[-1], table)


def carry_forward(store: Store, ledger: Ledger) -> None:
    """A resumed run has new rows, which the files of the runs after it have not taken in."""
    later = [run for run in store.finished_runs(ledger.track) if run > ledger.runs[-1]]
    for run_id in (run for run in later if run not in ledger.decisions.void):
        _take_in(store, ledger, run_id)
        write_ledger(store, ledger)


def read_past(
    store: Store, ledger: Ledger, runs: Sequence[str], series_ids: list[str], columns: list[str]
) -> Iterator[tuple[int, pa.Table]]:
    """Each run's number, and a row per series of what that run found. Null where it found none."""
    wanted = pa.array(series_ids, pa.string())
    for number, run_id in enumerate(runs if series_ids else ()):
        try:
            table = store.read_series(ledger.track, run_id, ["series_id", "run_id", *columns])
        except OpbenchError as error:
            ledger.unreadable.append(str(error))
            continue
        table = table.filter(pc.field("run_id") == run_id)
        yield number, table.take(pc.index_in(wanted, value_set=table["series_id"].combine_chunks()))


def _take_in(store: Store, ledger: Ledger, run_id: str) -> None:
    try:
        pool_runs = read_pool_runs(store, store.read_plan(run_id))
        ledger.take_in(run_id, [ledger.without_void_baselines(pool_run) for pool_run in pool_runs])
    except OpbenchError as error:
        ledger.unreadable.append(str(error))
        ledger.runs.append(run_id)


def _restore(ledger: Ledger, table: pa.Table, runs: list[str]) -> bool:
    """Fill the ledger from a file, if that fits. If not, the runs' rows can rebuild it."""
    try:
        header = _HEADER.validate_json((table.schema.metadata or {})[_KEY])
    except (KeyError, ValueError):
        return False
    if header.runs != runs or table.column_names != SERIES.names:
        return False
    for part in fields(header):
        setattr(ledger, part.name, getattr(header, part.name))
    for row in table.to_pylist():
        ledger.put(Series(series_key=row.pop("lineage"), status=Status(row.pop("status")), **row))
    return True
