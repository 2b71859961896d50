"""What every kind of destination is given, and what its sender does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar, Generic, TypeVar

from opbench_tasks.base.errors import WorkError
from opbench_tasks.report.findings import RunReport
from opbench_tasks.settings.destinations import Destination
from opbench_tasks.track.alert_rows import AlertRow
from opbench_tasks.track.decisions import AlertState

Kind = TypeVar("Kind", bound=Destination)
TEST_TITLE = "opbench: a test message"
TEST_TEXT = "opbench doctor --post has sent this, to show that summaries will arrive here."


class Refused(WorkError):
    """The service will not take this message, and may well take the others."""


class RefusedForGood(Refused):
    """Trying again cannot help before a person has mended the cause."""


class LoginRefused(WorkError):
    """The login was refused, so no message can be sent. Trying again may lock the account."""


@dataclass(frozen=True)
class News:
    report: RunReport
    # For a destination that keeps state: the track as it stands now, maybe some runs later.
    alerts: Sequence[AlertRow] = ()  # The alerts on the destination's operators.
    alert_ids: Collection[str] = ()  # The ids of all the track's alerts.
    revised_runs: Collection[str] = ()  # Runs whose alerts may be withdrawn by a void.
    reported_at: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True)
class Message:
    action: str  # It is shown to people, so it must hold no secret.
    body: Any
    key: str | None = None  # A message with a key is sent only once for a run.


@dataclass(frozen=True)
class Sender(ABC, Generic[Kind]):
    keeps_state: ClassVar[bool] = False

    destination: Kind
    reveal: Callable[[str], str]  # From a reference, such as env:NAME, to the secret.

    @abstractmethod
    def messages(self, news: News) -> Iterable[Message]:
        """Return the messages to send. This may read from the service, but changes nothing."""

    @abstractmethod
    def send(self, message: Message) -> None: ...

    @abstractmethod
    def send_test(self) -> None:
        """Send a message that needs the same rights as a summary, and says that it is a test."""


def is_news(report: RunReport) -> bool:
    """A destination for some operators gets only runs with a new suspect or a changed alert."""
    changed = report.new_alerts or report.joined or report.earlier_alerts(AlertState.CLOSED)
    suspects = [s for s in report.suspects if s.since_run == report.plan.run_id]
    return bool(changed or suspects) or not report.operators
