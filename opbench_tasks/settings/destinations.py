"""The settings of the destinations under [post]. `outputs/post/` has a sender for each kind."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from opbench_tasks.settings.schedules import SPLIT, Names, SettingsTable


def _valid_secret_reference(text: str) -> str:
    if not re.fullmatch(r"env:[A-Za-z_]\w*|block:[a-z0-9-]+", text):
        raise ValueError("a secret must be given as env:VARIABLE or block:prefect-secret-block")
    return text


# Settings are stored in Prefect's deployment, so they hold a reference to a secret, not its value.
Secret = Annotated[str, AfterValidator(_valid_secret_reference)]
MailAddress = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.+'=-]+@[A-Za-z0-9.-]+$")]


class Destination(SettingsTable):
    # Glob patterns. If any are given, only the alerts of matching operators are posted.
    operators: Names = ()
    tracks: Names = ("*",)

    def follows(self, track: str) -> bool:
        return any(fnmatchcase(track, pattern) for pattern in self.tracks)

    @property
    def secrets(self) -> list[str]:
        """The references to secrets in this destination's settings, such as env:NAME."""
        return [str(value) for _, value in self if str(value).startswith(("env:", "block:"))]

    @property
    def needs_secrets(self) -> bool:
        return True


class Slack(Destination):
    kind: Literal["slack"]
    url: Secret = "env:SLACK_WEBHOOK_URL"


class GitHub(Destination):
    kind: Literal["github"]
    repository: str | None = Field(None, pattern=r"^[\w.-]+/[\w.-]+$")
    token: Secret = "env:GITHUB_TOKEN"
    api_url: str | None = None
    label: str = Field("opbench", pattern=r"^\w[\w -]{0,49}$")
    assignees: Names = ()

    @property
    def needs_secrets(self) -> bool:
        return bool(self.repository)


class Mail(Destination):
    kind: Literal["email"]
    host: str
    port: int | None = Field(None, ge=1, le=65535)
    security: Literal["starttls", "tls", "none"] = "starttls"
    user: str | None = None
    password: Secret = "env:SMTP_PASSWORD"
    sender: MailAddress
    to: Annotated[tuple[MailAddress, ...], SPLIT, Field(min_length=1)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.user and self.security == "none":
            raise ValueError('with security = "none", the password would be sent unencrypted')
        return self

    @property
    def needs_secrets(self) -> bool:
        return bool(self.user)


class Webhook(Destination):
    kind: Literal["webhook"]
    url: Secret
    token: Secret | None = None


_Kind = Slack | GitHub | Mail | Webhook
AnyDestination = Annotated[_Kind, Field(discriminator="kind")]
KINDS = {get_args(kind.model_fields["kind"].annotation)[0]: kind for kind in get_args(_Kind)}


def require_distinct_issue_labels(destinations: Mapping[str, _Kind]) -> Mapping[str, _Kind]:
    """Refuse two GitHub destinations with the same repository and label."""
    hubs = [d for d in destinations.values() if isinstance(d, GitHub) and d.repository]
    if len({(hub.api_url, hub.repository, hub.label) for hub in hubs}) < len(hubs):
        raise ValueError("two destinations would edit the same issues: give each its own label")
    return destinations
