"""What the owner, or a bisection, has said about alerts, runs and dates."""

from collections.abc import Iterable
from datetime import UTC, date, datetime
from enum import StrEnum

from opbench_tasks.base.errors import UsageError
from opbench_tasks.store.records import Decision, DecisionKind, run_time
from opbench_tasks.store.store import Store


class AlertState(StrEnum):
    OPEN = "open"
    MUTED = "muted"
    ACCEPTED = "accepted"
    CLOSED = "closed"


class Decisions:
    """The latest word on each subject. Each is a file of its own, which no run ever rewrites."""

    def __init__(self, decisions: Iterable[Decision] = ()) -> None:
        self.accepted: dict[str, Decision] = {}
        self.muted: dict[str, Decision] = {}
        self.void: dict[str, Decision] = {}
        self.bisected: dict[str, Decision] = {}
        self._annotations: list[Decision] = []
        kinds = {"accept": self.accepted, "mute": self.muted, "void": self.void}
        for decision in decisions:
            if decision.kind == "annotate":
                self._annotations.append(decision)
            elif decision.kind == "bisect":
                self.bisected[decision.subject] = decision
            else:
                kinds[decision.kind][decision.subject] = decision

    def state(self, alert_id: str, closed: bool, today: date) -> AlertState:
        if alert_id in self.accepted:
            return AlertState.ACCEPTED
        if closed:
            return AlertState.CLOSED
        mute = self.muted.get(alert_id)
        return AlertState.MUTED if mute and mute.until and today < mute.until else AlertState.OPEN

    def notes(self, first_run: str, last_run: str) -> list[str]:
        """The annotations on the days from one run to another."""
        first, last = (run_time(run_id).date().isoformat() for run_id in (first_run, last_run))
        return [f"{a.subject}: {a.note}" for a in self._annotations if first <= a.subject <= last]


def decide(
    store: Store,
    kind: DecisionKind,
    subject: str,
    note: str = "",
    until: date | None = None,
    state: AlertState | None = None,
) -> None:
    """Check and record an owner's decision. One on an alert comes with the alert's `state`."""
    now = datetime.now(UTC)
    if kind in ("accept", "annotate") and not note.strip():
        raise UsageError("the note is empty: say why, for whoever reads it next")
    if until and until < now.date():
        raise UsageError(f"{until} is in the past")
    if state == AlertState.CLOSED or (kind, state) == ("mute", AlertState.ACCEPTED):
        raise UsageError(f"the alert {subject} is already {state}")
    if kind == "void":
        store.read_plan(subject)
    elif not store.run_ids():
        raise UsageError(f"the store {store.location} holds no run")
    store.write_decision(Decision(kind=kind, subject=subject, note=note, until=until, made_at=now))
