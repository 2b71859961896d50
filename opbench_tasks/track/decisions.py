"""The owner's decisions on alerts, runs and days, and the results of bisections."""

from collections.abc import Iterable
from datetime import date
from enum import StrEnum

from opbench_tasks.store.records import Decision, run_time


class AlertState(StrEnum):
    OPEN = "open"
    MUTED = "muted"
    ACCEPTED = "accepted"
    CLOSED = "closed"


class Decisions:
    """The decisions by kind and subject. Each is stored in its own file, and never rewritten."""

    def __init__(self, decisions: Iterable[Decision] = (), skipped: Iterable[str] = ()) -> None:
        self.skipped = list(skipped)  # Why some files of decisions could not be read.
        self._all = list(decisions)
        self.accepted: dict[str, Decision] = {}
        self.muted: dict[str, Decision] = {}
        self.void: dict[str, Decision] = {}
        self.bisected: dict[str, Decision] = {}
        self._annotations: list[Decision] = []
        kinds = {"accept": self.accepted, "mute": self.muted, "void": self.void}
        for decision in self._all:
            if decision.kind == "annotate":
                self._annotations.append(decision)
            elif decision.kind == "bisect":
                self.bisected[decision.subject] = decision
            else:
                own = kinds[decision.kind]
                # A repeated decision gets the new note, but counts from when it was first made.
                if decision.kind != "mute" and decision.subject in own:
                    decision = own[decision.subject].model_copy(update={"note": decision.note})
                own[decision.subject] = decision

    def state(
        self, alert_id: str, closed: bool, today: date, run_id: str | None = None
    ) -> AlertState:
        """Return an alert's state. Given a run, use only the decisions made before its report."""
        own = [
            d for d in self._all if d.subject == alert_id and (not run_id or precedes(d, run_id))
        ]
        if any(decision.kind == "accept" for decision in own):
            return AlertState.ACCEPTED
        if closed:
            return AlertState.CLOSED
        until = next((d.until for d in reversed(own) if d.kind == "mute"), None)
        return AlertState.MUTED if until and today < until else AlertState.OPEN

    def was_accepted(self, subject: str, run_id: str) -> bool:
        return subject in self.accepted and precedes(self.accepted[subject], run_id)

    def notes(self, first_run: str, last_run: str) -> list[str]:
        """Return the annotations on the days from one run to another."""
        first, last = (run_time(run_id).date().isoformat() for run_id in (first_run, last_run))
        return [f"{a.subject}: {a.note}" for a in self._annotations if first <= a.subject <= last]


def precedes(decision: Decision, run_id: str) -> bool:
    """Say whether the decision was made before that run's report, and so applies to the run."""
    if decision.after_run is not None:
        return decision.after_run < run_id
    return decision.made_at < run_time(run_id)
