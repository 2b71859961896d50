"""Records under which id each alert was announced, so that replaying the runs keeps that id.

A run that finishes late, or is voided, can change which run finds a slowdown first. The slowdown
still gets the id from its announcement, so the decisions on that alert still apply.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pydantic import BaseModel

from opbench_probe.base.protocol import digest
from opbench_tasks.compare.groups import Shift
from opbench_tasks.track.alerts import Alert, AlertKind, Change, Member
from opbench_tasks.track.decisions import Decisions, precedes
from opbench_tasks.track.suspects import Place


class Announcement(BaseModel):
    run_id: str  # The run whose report announced the alert, or these cases of it.
    alert_id: str
    kind: AlertKind
    shift: Shift | None
    members: list[Member]

    @property
    def name(self) -> str:
        cases = digest([(member.place, member.joined_run) for member in self.members])
        return f"{self.run_id}-{self.alert_id}-{cases[:8]}"


def announce(alerts: Iterable[Alert], run_id: str) -> list[Announcement]:
    """Mark every unannounced case as announced by this run, and return the announcements."""
    made = []
    for alert in alerts:
        if members := [member for member in alert.members if not member.announced_run]:
            for member in members:
                member.announced_run = run_id
            made.append(announcement_of(alert, members))
    return made


def announcement_of(alert: Alert, members: list[Member]) -> Announcement:
    return Announcement(
        run_id=members[0].announced_run,
        alert_id=alert.alert_id,
        kind=alert.kind,
        shift=alert.shift,
        members=[replace(member, explanation=None) for member in members],
    )


class Announced:
    """Looks up earlier announcements while runs are added to a ledger."""

    def __init__(self, announcements: Iterable[Announcement], decisions: Decisions) -> None:
        self._decisions = decisions
        self._by_place: dict[Place, list[tuple[Announcement, Member]]] = defaultdict(list)
        for announcement in announcements:
            for member in announcement.members:
                self._by_place[member.place].append((announcement, member))

    def found_by(
        self, run_id: str, kind: AlertKind, place: Place
    ) -> tuple[Announcement, Member] | None:
        """Return the announcement, and its entry, for a change that this same run found."""
        return next((pair for pair in self._at(kind, place) if pair[1].joined_run == run_id), None)

    def of(self, change: Change, run_id: str, alerts: dict[str, Alert]) -> Announcement | None:
        """Return the announcement of the change, even if another run had found it then."""
        place = change.result.place
        if own := self.found_by(run_id, change.kind, place):
            return own[0]
        for announcement, member in self._at(change.kind, place):
            alert = alerts.get(announcement.alert_id)
            is_taken = alert and alert.has(change.kind, place)
            overlaps = change.vouched_run < member.joined_run and member.vouched_run < run_id
            if (
                overlaps
                and not is_taken
                and self._still_holds(announcement, member, change, run_id)
            ):
                return announcement
        return None

    def mark(self, alerts: Iterable[Alert]) -> None:
        """Fill in `announced_run` for the cases that a later run, or a decision, announced."""
        for alert in alerts:
            for member in (member for member in alert.members if not member.announced_run):
                own = self.found_by(member.joined_run, alert.kind_for(member), member.place)
                member.announced_run = own[0].run_id if own else ""

    def _at(self, kind: AlertKind, place: Place) -> Iterator[tuple[Announcement, Member]]:
        pairs = self._by_place.get(place, ())
        return ((made, member) for made, member in pairs if (member.kind or made.kind) == kind)

    def _still_holds(self, made: Announcement, member: Member, change: Change, run_id: str) -> bool:
        decisions, row = self._decisions, change.row
        if made.alert_id in decisions.accepted or made.alert_id in decisions.muted:
            # A decision does not extend to a slowdown that is larger than the announced one.
            return (row.ratio_low or 0) <= (member.ratio or 1) * (1 + row.threshold_percent / 100)
        # If you void a run and a later one finds the same slowdown, the alert is announced again.
        voids = (decisions.void.get(run) for run in (member.joined_run, member.vouched_run))
        return not any(void and precedes(void, run_id) for void in voids)
