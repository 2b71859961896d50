"""What the owner, or a bisection, has said about alerts, runs and dates."""

from collections.abc import Iterable
from datetime import date

from opbench_tasks.store.records import Decision, run_time


class Decisions:
    """The latest word on each subject. Each is a file of its own, which no run ever rewrites."""

    def __init__(self, decisions: Iterable[Decision] = ()) -> None:
        self.accepted: dict[str, Decision] = {}
        self.muted: dict[str, Decision] = {}
        self.void: dict[str, Decision] = {}
        self.bisected: dict[str, Decision] = {}
        self._annotations: list[Decision] = []
        for decision in decisions:
            if decision.kind == "annotate":
                self._annotations.append(decision)
            elif decision.kind == "bisect":
                self.bisected[decision.subject] = decision
            else:
                kinds = {"accept": self.accepted, "mute": self.muted, "void": self.void}
                kinds[decision.kind][decision.subject] = decision

    def state(self, alert_id: str, closed: bool, today: date) -> str:
        if alert_id in self.accepted:
            return "accepted"
        if closed:
            return "closed"
        mute = self.muted.get(alert_id)
        return "muted" if mute and mute.until and today < mute.until else "open"

    def notes(self, first_run: str, last_run: str) -> list[str]:
        """The annotations on the days from one run to another."""
        first, last = (run_time(run_id).date().isoformat() for run_id in (first_run, last_run))
        return [f"{a.subject}: {a.note}" for a in self._annotations if first <= a.subject <= last]
