from datetime import UTC, datetime, timedelta

import pytest

from opbench_flows.blocks import read_block
from opbench_tasks.outputs.post import github as github_module
from opbench_tasks.outputs.post import posting
from tests.stand_ins import GitHub, Slack, Webhook


@pytest.fixture
def post_to(track):
    """Adds a destination to the track's settings."""

    def add(name, kind=None, **keys):
        track.settings = track.settings.overridden(post={name: {"kind": kind or name, **keys}})

    return add


@pytest.fixture
def failures():
    """Posts a report, and gives what has failed."""
    return lambda report: [p.failure for p in posting.post(report, read_block) if p.failure]


@pytest.fixture
def slack(post_to, monkeypatch):
    with Slack() as service:
        monkeypatch.setenv("SLACK_WEBHOOK_URL", service.url + service.PATH)
        post_to("slack")
        yield service


@pytest.fixture
def hook(post_to, monkeypatch):
    with Webhook() as service:
        monkeypatch.setenv("HOOK", f"{service.url}/in?key=hunter2")
        post_to("hook", "webhook", url="env:HOOK")
        yield service


@pytest.fixture
def github(post_to, monkeypatch):
    with GitHub() as service:
        monkeypatch.setenv("GITHUB_TOKEN", service.TOKEN)
        monkeypatch.setattr(github_module, "PAUSE_S", 0)
        post_to("github", repository=service.name, api_url=service.url)
        yield service


@pytest.fixture
def owed(track, monkeypatch):
    """Posts what is owed, an hour from now. The invented runs are older than a week."""
    monkeypatch.setattr(posting, "_RETRIED_FOR", timedelta(days=100_000))
    later = datetime.now(UTC) + timedelta(hours=1)
    return lambda: posting.post_overdue(track.settings, later, read_block)
