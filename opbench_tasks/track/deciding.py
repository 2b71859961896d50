"""Checks and records an owner's decision."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime

from opbench_tasks.base.errors import UsageError, WorkError
from opbench_tasks.store.layout import BISECTIONS, RUN_ID_PATTERN, is_ours
from opbench_tasks.store.records import Decision, DecisionKind
from opbench_tasks.store.store import Store
from opbench_tasks.track.alert_rows import alert_row
from opbench_tasks.track.announcements import announce
from opbench_tasks.track.decisions import AlertState
from opbench_tasks.track.listing import find_on_its_track
from opbench_tasks.track.snapshots import read_ledger, write_announcements


def decide(
    store: Store, kind: DecisionKind, subject: str, note: str = "", until: date | None = None
) -> list[str]:
    """Record a decision on an alert, a run or a day, and return the tracks that it affects."""
    now, track = datetime.now(UTC), None
    if kind in ("accept", "annotate") and not note.strip():
        raise UsageError("the note is empty: give the reason for the decision")
    if until and until < now.date():
        raise UsageError(f"{until} is in the past")
    if kind == "annotate":
        store.latest_run()
    elif kind == "void":
        track = store.read_plan(subject).track
    elif kind == "accept" and re.fullmatch(RUN_ID_PATTERN, subject):
        track = _track_with_suspects(store, subject)
    else:
        alert, ledger = find_on_its_track(store, subject)
        track, state = ledger.track, alert_row(alert, ledger).state
        if state == AlertState.CLOSED or (kind, state) == ("mute", AlertState.ACCEPTED):
            raise UsageError(f"the alert {subject} is already {state}")
        # The owner may have seen the alert in `opbench alerts` before a report announced it.
        write_announcements(store, track, announce([alert], ledger.runs[-1]))
    last = max(store.finished_runs(track), default="") if track else None
    store.write_decision(
        Decision(kind=kind, subject=subject, note=note, until=until, made_at=now, after_run=last)
    )
    return [track] if track else store.tracks()


def _track_with_suspects(store: Store, run_id: str) -> str:
    track = store.read_plan(run_id).track
    ledger = read_ledger(store, track, before=f"{run_id}+")
    if not (ledger.overdue() or any(one.may_be_accepted for one in ledger.suspects.values())):
        raise UsageError(
            f"run {run_id} has no suspect to accept: a suspect can be accepted only if no later "
            "run can settle it"
        )
    return track


def record_bisections(store: Store) -> list[str]:
    """Record the bisection results that workers have uploaded, and return their alerts' ids."""
    names = store.files.names(BISECTIONS)
    recorded, alert_ids = store.files.names("decisions") if names else [], []
    for name in (name for name in names if is_ours(f"{BISECTIONS}/{name}")):
        key = f"{BISECTIONS}/{name}"
        if not (found := store.read_or_skip(Decision, key)):
            continue
        if found.kind != "bisect":
            store.skipped.add(
                key, "is not a bisection result, the only decision that workers may add"
            )
            continue
        if name not in recorded:
            store.write_record(f"decisions/{name}", found)
            alert_ids.append(found.subject)
        with suppress(WorkError):  # If the file stays, its name keeps it from being added twice.
            store.files.delete([key])
    return alert_ids
