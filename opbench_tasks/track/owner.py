"""Checks and records an owner's decision on an alert, a run or a date."""

from datetime import UTC, date, datetime

from opbench_probe.choices import unknown
from opbench_tasks.errors import UsageError
from opbench_tasks.store.records import Decision
from opbench_tasks.store.store import Store
from opbench_tasks.track.listing import list_alerts


def decide(
    store: Store, kind: str, subject: str, note: str = "", until: date | None = None
) -> None:
    """`subject` is an alert to accept or mute, a run to void, or a date to annotate."""
    now = datetime.now(UTC)
    if kind in ("accept", "annotate") and not note.strip():
        raise UsageError("the note is empty: say why, for whoever reads it next")
    if until and until < now.date():
        raise UsageError(f"{until} is in the past")
    if kind in ("accept", "mute"):
        states = {row["alert_id"]: row["state"] for row in list_alerts(store)}
        if subject not in states:
            raise UsageError(unknown("alert", subject, states))
        if states[subject] == "closed" or (kind, states[subject]) == ("mute", "accepted"):
            raise UsageError(f"the alert {subject} is already {states[subject]}")
    elif kind == "void":
        store.read_plan(subject)
    elif not store.run_ids():
        raise UsageError(f"the store {store.location} holds no run")
    store.write_decision(Decision(kind=kind, subject=subject, note=note, until=until, made_at=now))
