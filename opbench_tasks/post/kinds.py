"""A table under [post] of the settings."""

from collections.abc import Mapping
from typing import Annotated, get_args

from pydantic import AfterValidator, Field

from opbench_tasks.post.github import GitHub
from opbench_tasks.post.mail import Mail
from opbench_tasks.post.slack import Slack
from opbench_tasks.post.webhook import Webhook

_Kind = Slack | GitHub | Mail | Webhook
AnyDestination = Annotated[_Kind, Field(discriminator="kind")]
KINDS = {get_args(kind.model_fields["kind"].annotation)[0]: kind for kind in get_args(_Kind)}


def _keep_apart(destinations: Mapping[str, _Kind]) -> Mapping[str, _Kind]:
    hubs = [d for d in destinations.values() if isinstance(d, GitHub) and d.repository]
    if len({(hub.api_url, hub.repository, hub.label) for hub in hubs}) < len(hubs):
        raise ValueError("two destinations would edit the same issues: give each its own label")
    return destinations


APART = AfterValidator(_keep_apart)
