"""Checks and records an owner's decision."""

import re
from datetime import UTC, date, datetime

from opbench_tasks.base.errors import UsageError
from opbench_tasks.store.records import RUN_ID_PATTERN, Decision, DecisionKind
from opbench_tasks.store.store import Store
from opbench_tasks.track.alert_rows import alert_row
from opbench_tasks.track.announcements import announce
from opbench_tasks.track.decisions import AlertState
from opbench_tasks.track.listing import find_on_its_track
from opbench_tasks.track.snapshots import read_ledger, write_announcements


def decide(
    store: Store, kind: DecisionKind, subject: str, note: str = "", until: date | None = None
) -> None:
    now, track = datetime.now(UTC), None
    if kind in ("accept", "annotate") and not note.strip():
        raise UsageError("the note is empty: say why, for whoever reads it next")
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
        # The owner may have found it in the list, before any report has told it.
        write_announcements(store, track, announce([alert], ledger.runs[-1]))
    last = max(store.finished_runs(track), default="") if track else None
    store.write_decision(
        Decision(kind=kind, subject=subject, note=note, until=until, made_at=now, after_run=last)
    )


def _track_with_suspects(store: Store, run_id: str) -> str:
    track = store.read_plan(run_id).track
    suspects = read_ledger(store, track, before=f"{run_id}+").suspects.values()
    if all(suspect.good_can_run or not suspect.ratio for suspect in suspects):
        raise UsageError(
            f"run {run_id} has no suspect to accept: only one that no later run can settle may be"
        )
    return track
