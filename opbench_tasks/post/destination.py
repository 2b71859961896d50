"""What every kind of destination has, and does."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from opbench_tasks.report.findings import RunReport
from opbench_tasks.settings.schedules import Names
from opbench_tasks.summary.alert_lines import AlertRow

Reveal = Callable[[str], str]  # From a reference, such as env:NAME, to the secret.


@dataclass(frozen=True)
class News:
    report: RunReport
    # For a destination that keeps state: the track as it stands now, maybe some runs later.
    alerts: Sequence[AlertRow] = ()  # Those of its operators.
    alert_ids: Collection[str] = ()  # Of all.
    revised_runs: Collection[str] = ()  # Those whose alerts a void run may have withdrawn.


@dataclass(frozen=True)
class Message:
    action: str  # For people, and with no secret in it.
    body: Any
    key: str | None = None  # With one, it is sent once for a run.


class Destination(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    keeps_state: ClassVar[bool] = False

    operators: Names = ()  # Patterns. With some, it hears only of those operators' alerts.
    tracks: Names = ("*",)

    def follows(self, track: str) -> bool:
        return any(fnmatchcase(track, pattern) for pattern in self.tracks)

    @property
    def secrets(self) -> list[str]:
        """The references among its settings, such as env:NAME."""
        return [str(value) for _, value in self if str(value).startswith(("env:", "block:"))]

    @property
    def needs_secrets(self) -> bool:
        return True

    @abstractmethod
    def messages(self, news: News, reveal: Reveal) -> Iterable[Message]:
        """It may read from the service, and changes nothing."""

    @abstractmethod
    def send(self, message: Message, reveal: Reveal) -> None: ...


def is_news(report: RunReport) -> bool:
    """An operator's owner is spared the nights on which none of their alerts has changed."""
    changed = report.new_alerts or report.joined or report.earlier_alerts("closed")
    return bool(changed) or not report.operators
