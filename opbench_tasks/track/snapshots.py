"""Keeps a track's ledger in the store, as one file for each finished run.

Each file lists the runs that it includes. If a run is voided or finishes late, that list no longer
matches the runs that count, and the ledger is rebuilt from the last file whose list does. So runs
need no lock, and cannot overwrite each other's work.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
from pydantic import TypeAdapter

from opbench_tasks.base.errors import OpbenchError
from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.store.schema import SERIES
from opbench_tasks.store.sentences import metrics_in
from opbench_tasks.store.store import Store
from opbench_tasks.targets.builds import Build
from opbench_tasks.track.alerts import Alert, AlertKind
from opbench_tasks.track.announcements import Announced, Announcement, announce, announcement_of
from opbench_tasks.track.decisions import Decisions
from opbench_tasks.track.ledger import Ledger
from opbench_tasks.track.pool_run import PoolRun, read_pool_runs
from opbench_tasks.track.series import Series, is_expired
from opbench_tasks.track.suspects import Suspect, read_suspects

_KEY = b"opbench.ledger"
_REQUIRED = {column.name for column in SERIES if not column.nullable}
_RETIRED = {"drift"}  # Earlier releases stored these columns, which nothing needs.


@dataclass
class _Header:
    runs: list[str]
    builds: dict[str, Build]
    last_builds: dict[str, str]
    alerts: list[Alert]
    recent_builds: dict[str, str] = field(default_factory=dict)
    suspects: list[Suspect] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    has_announcements: bool = False  # If not, only its alerts record what was announced.


_HEADER = TypeAdapter(_Header)


def read_ledger(store: Store, track: str, before: str | None = None) -> Ledger:
    """Return the ledger after all finished runs, or after those that began before `before`."""
    ledger = Ledger(track, Decisions(*store.read_decisions()))
    runs = [run for run in store.finished_runs(track) if run not in ledger.decisions.void]
    runs = [run for run in runs if before is None or run < before]
    for count in range(len(runs), 0, -1):
        try:
            if _restore(store, ledger, store.read_series(track, runs[count - 1]), runs[:count]):
                break
        except OpbenchError as error:
            ledger.unreadable.append(str(error))
    if left := runs[len(ledger.runs) :]:
        _recall_announcements(store, ledger, left)
    for run_id in left:
        _replay(store, ledger, run_id)
    if not left and any(not m.announced_run for alert in ledger.alerts for m in alert.members):
        _recall_announcements(store, ledger, runs[-1:])  # A decision may have announced the alert.
        ledger.announced.mark(ledger.alerts)
    return ledger


def read_alerts_alone(store: Store, track: str, runs: list[str]) -> list[Alert]:
    """Return the track's alerts after those runs, if possible without reading its series."""
    with suppress(OpbenchError):
        header = _header_of(store.read_series(track, runs[-1], []))
        if header and header.runs == runs and not header.unread:
            return header.alerts
    return read_ledger(store, track).alerts


def add_run(
    store: Store, ledger: Ledger, run_id: str, pool_runs: list[PoolRun], suspects: list[Suspect]
) -> list[Announcement]:
    """Add a judged run to the ledger in memory, and return what its report has to announce."""
    _recall_announcements(store, ledger, [run_id])
    ledger.take_in(run_id, pool_runs, suspects)
    return [] if run_id in ledger.decisions.void else announce(ledger.alerts, run_id)


def write_ledger(store: Store, ledger: Ledger) -> None:
    builds = ledger.needed_builds(), ledger.last_builds
    suspects = [*ledger.suspects.values()]
    header = _Header(
        ledger.runs, *builds, ledger.alerts, ledger.recent_builds, suspects, ledger.unread, True
    )
    rows = [vars(series) | {"lineage": series.series_key} for series in ledger.all_series()]
    table = pa.Table.from_pylist(rows, SERIES.with_metadata({_KEY: _HEADER.dump_json(header)}))
    store.write_series(ledger.track, ledger.runs[-1], table)


def carry_forward(store: Store, ledger: Ledger) -> None:
    """Rewrite the ledger files of all later runs, which lack the new rows of a resumed run."""
    later = [run for run in store.finished_runs(ledger.track) if run > ledger.runs[-1]]
    if later := [run for run in later if run not in ledger.decisions.void]:
        _recall_announcements(store, ledger, later)
    for run_id in later:
        _replay(store, ledger, run_id)
        write_ledger(store, ledger)


def _recall_announcements(store: Store, ledger: Ledger, runs: Sequence[str]) -> None:
    """Give the ledger the announcements from a month before these runs to a month after."""
    names = store.announcement_names(ledger.track)
    found = [] if names else _implied_announcements(store, ledger.track)
    for name in (n for n in names if not (is_expired(n, runs[0]) or is_expired(runs[-1], n))):
        try:
            found += filter(None, [store.read_announcement(Announcement, ledger.track, name)])
        except OpbenchError as error:
            ledger.unreadable.append(str(error))
    ledger.announced = Announced(found, ledger.decisions)


def write_announcements(store: Store, track: str, announcements: Iterable[Announcement]) -> None:
    """Store the announcements. Call this before writing the ledger that marks them as made."""
    earlier = [] if store.announcement_names(track) else _implied_announcements(store, track)
    for announcement in *earlier, *announcements:
        store.write_announcement(track, announcement.name, announcement)


def _read_run(store: Store, run_id: str) -> tuple[list[PoolRun], list[Suspect]]:
    pool_runs = read_pool_runs(store, store.read_plan(run_id))
    store.require_whole(run_id)
    return pool_runs, read_suspects(store, run_id)


def _replay(store: Store, ledger: Ledger, run_id: str) -> None:
    try:
        pool_runs, suspects = _read_run(store, run_id)
    except OpbenchError as error:
        ledger.unreadable.append(str(error))
        ledger.unread.append(run_id)
        ledger.runs.append(run_id)
    else:
        ledger.take_in(run_id, [*map(ledger.without_void_baselines, pool_runs)], suspects)


def _restore(store: Store, ledger: Ledger, table: pa.Table, runs: list[str]) -> bool:
    """Fill the ledger from a file, and return False if the file does not hold exactly `runs`."""
    header = _header_of(table)
    table = table.select([name for name in table.column_names if name not in _RETIRED])
    if (
        not header
        or header.runs != runs
        or not _REQUIRED <= {*table.column_names} <= {*SERIES.names}
    ):
        return False
    errors = []
    for run_id in header.unread:  # If the run can be read now, the ledger must be rebuilt.
        try:
            _read_run(store, run_id)
            return False
        except OpbenchError as error:
            errors += [] if is_expired(run_id, runs[-1]) else [str(error)]
    ledger.unreadable += errors
    ledger.runs, ledger.unread, ledger.alerts = header.runs, header.unread, header.alerts
    ledger.builds, ledger.last_builds = header.builds, header.last_builds
    ledger.recent_builds = header.recent_builds
    ledger.suspects = {suspect.place: suspect for suspect in header.suspects}
    for row in table.to_pylist():
        # An earlier release stored no `paired_run`. Each step that it measured set a new origin.
        row.setdefault("paired_run", row["origin_run"] or None)
        if row.get("usual_us") and not row.get("usual_build"):
            row |= {"usual_build": row["good"], "usual_run": row["good_run"] or row["run_id"]}
        ledger.put(Series(series_key=row.pop("lineage"), status=Status(row.pop("status")), **row))
    return True


def _header_of(table: pa.Table) -> _Header | None:
    try:
        header = _HEADER.validate_json((table.schema.metadata or {})[_KEY])
    except (KeyError, ValueError):
        return None
    if not header.has_announcements:
        _complete(header.alerts)
    for member in (member for alert in header.alerts for member in alert.members):
        if not member.metrics:
            member.metric, member.metrics = metrics_in(vars(member) | {"verdict": Verdict.SLOWER})
    return header


def _complete(alerts: list[Alert]) -> None:
    """Fill in the members' fields that ledgers did not have before announcements were stored."""
    slowdowns = defaultdict(list)
    for alert in reversed(alerts):
        for member in alert.members:
            member.announced_run = member.joined_run
            member.good_run = member.vouched_run = alert.last_good_run
            if alert.kind == AlertKind.SLOWER and not member.fixed_run:
                slowdowns[member.place].append(member.ratio or 1)
                member.excess = math.prod(slowdowns[member.place])


def _implied_announcements(store: Store, track: str) -> list[Announcement]:
    """Derive announcements from the alerts of a ledger that was stored without any."""
    for run_id in reversed(store.finished_runs(track)):
        with suppress(OpbenchError):  # `read_ledger` reports a damaged file.
            header = _header_of(store.read_series(track, run_id, []))
            if header and header.has_announcements:
                break
            if header:
                return [
                    announcement_of(alert, [m for m in alert.members if m.joined_run == run])
                    for alert in header.alerts
                    for run in sorted({member.joined_run for member in alert.members})
                ]
    return []
