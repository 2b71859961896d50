"""What people have been told of each alert, so that its id outlasts any replay of the runs.

A run that finishes late, or is voided, changes which run finds a slowdown first. The announcement
says under which id it is known, and so the decisions on it still hold.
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
    run_id: str  # The one whose report has told it.
    alert_id: str
    kind: AlertKind
    shift: Shift | None
    members: list[Member]

    @property
    def name(self) -> str:
        cases = digest([(member.place, member.joined_run) for member in self.members])
        return f"{self.run_id}-{self.alert_id}-{cases[:8]}"


def announce(alerts: Iterable[Alert], run_id: str) -> list[Announcement]:
    """Mark all that nobody has been told as told by this run, and return it."""
    told = []
    for alert in alerts:
        if members := [member for member in alert.members if not member.announced_run]:
            for member in members:
                member.announced_run = run_id
            told.append(announcement_of(alert, members))
    return told


def announcement_of(alert: Alert, members: list[Member]) -> Announcement:
    return Announcement(
        run_id=members[0].announced_run,
        alert_id=alert.alert_id,
        kind=alert.kind,
        shift=alert.shift,
        members=[replace(member, explanation=None) for member in members],
    )


class Announced:
    """The announcements that the runs being taken in may bear on."""

    def __init__(self, announcements: Iterable[Announcement], decisions: Decisions) -> None:
        self._decisions = decisions
        self._by_place: dict[Place, list[tuple[Announcement, Member]]] = defaultdict(list)
        for announcement in announcements:
            for member in announcement.members:
                self._by_place[member.place].append((announcement, member))

    def found_by(
        self, run_id: str, kind: AlertKind, place: Place
    ) -> tuple[Announcement, Member] | None:
        """Return what was announced of this very run's finding at that place."""
        return next((pair for pair in self._at(kind, place) if pair[1].joined_run == run_id), None)

    def of(self, change: Change, run_id: str, alerts: dict[str, Alert]) -> Announcement | None:
        """Return the announcement of the change, whichever run had found it then."""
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
        """Note which run has announced each case, where a later one did."""
        for alert in alerts:
            for member in (member for member in alert.members if not member.announced_run):
                own = self.found_by(member.joined_run, alert.kind_for(member), member.place)
                member.announced_run = own[0].run_id if own else ""

    def _at(self, kind: AlertKind, place: Place) -> Iterator[tuple[Announcement, Member]]:
        pairs = self._by_place.get(place, ())
        return ((told, member) for told, member in pairs if (member.kind or told.kind) == kind)

    def _still_holds(self, told: Announcement, member: Member, change: Change, run_id: str) -> bool:
        decisions, row = self._decisions, change.row
        if told.alert_id in decisions.accepted or told.alert_id in decisions.muted:
            # Nobody has decided on a slowdown that is larger than the one announced.
            return (row.ratio_low or 0) <= (member.ratio or 1) * (1 + row.threshold_percent / 100)
        # A withdrawn alert that a later run confirms again is news again.
        voids = (decisions.void.get(run) for run in (member.joined_run, member.vouched_run))
        return not any(void and precedes(void, run_id) for void in voids)
