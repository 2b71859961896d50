"""What would spoil the first night. tests/flows runs the whole command, beside a server."""

from prefect.settings import PREFECT_API_URL, temporary_settings

from opbench_flows.blocks import read_block
from opbench_flows.health import check_server
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.tools.doctor.setup import check_cases, check_destinations


def test_a_missing_secret_or_server_is_a_warning():
    settings = load_settings(post={"team": {"kind": "slack"}})
    with temporary_settings({PREFECT_API_URL: ""}):
        checks = [*check_destinations(settings, read_block), *check_server(settings)]
    assert [(check.check, check.status, check.found) for check in checks] == [
        ("post team", "warning", "env:SLACK_WEBHOOK_URL is not set where the report runs"),
        ("server", "warning", "no Prefect server is named"),
    ]


def test_a_misspelt_operator_fails():
    [check] = check_cases(load_settings(operators="sigmiod"), None)
    assert check.status == "failed" and "nearest: sigmoid" in check.found
