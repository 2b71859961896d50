"""Any service that takes JSON. docs/nightly.md gives the fields."""

import secrets
from collections import Counter
from dataclasses import replace
from typing import Any

from opbench_probe.base.protocol import digest
from opbench_tasks.outputs.post.sender import TEST_TEXT, TEST_TITLE, Message, News, Sender
from opbench_tasks.outputs.post.web import request
from opbench_tasks.settings.destinations import Webhook
from opbench_tasks.summary.headline import headline_of
from opbench_tasks.summary.render import as_markdown
from opbench_tasks.summary.run import summarise
from opbench_tasks.summary.times import time_fields
from opbench_tasks.track.alert_rows import AlertRow, by_weight
from opbench_tasks.track.decisions import AlertState

_MOST_ALERTS, _MOST_CASES = 50, 5


class WebhookSender(Sender[Webhook]):
    def messages(self, news: News) -> list[Message]:
        report, summary = news.report, summarise(news.report)
        new, fixed = report.new_alerts, report.earlier_alerts(AlertState.CLOSED)
        body = {
            "version": 1,
            "id": f"{report.plan.run_id}-{digest(report.edition, self.destination.operators)[:8]}",
            "run_id": report.plan.run_id,
            "track": report.plan.track,
            "action_needed": headline_of(report).action_needed,
            "headline": summary.headline,
            "markdown": as_markdown(summary),
            "dashboard": str(report.dashboard),
            "verdicts": dict(Counter(finding.verdict for finding in report.findings)),
            "new_alert_count": len(new),
            "new_alerts": _largest_alerts(new),
            "fixed_alert_count": len(fixed),
            "fixed_alerts": _largest_alerts(fixed),
        }
        return [Message(f"POST {self.destination.url}", body, "summary")]

    def send(self, message: Message) -> None:
        headers = {"Idempotency-Key": message.body["id"]}
        if token := self.destination.token:
            headers["Authorization"] = f"Bearer {self.reveal(token)}"
        request("POST", self.reveal(self.destination.url), message.body, headers)

    def send_test(self) -> None:
        """The test message has every field, so that a receiver needs no special case for it."""
        body = {"version": 1, "id": f"test-{secrets.token_hex(4)}", "test": True}
        body |= dict.fromkeys(["run_id", "track", "dashboard"], "")
        body |= {"action_needed": False, "headline": TEST_TITLE, "markdown": TEST_TEXT}
        body |= {"verdicts": {}, "new_alerts": [], "fixed_alerts": []}
        self.send(Message("test", body | {"new_alert_count": 0, "fixed_alert_count": 0}))


def _largest_alerts(alerts: list[AlertRow]) -> list[dict[str, Any]]:
    return [_with_its_largest_cases(alert) for alert in by_weight(alerts)[:_MOST_ALERTS]]


def _with_its_largest_cases(alert: AlertRow) -> dict[str, Any]:
    row = replace(alert, cases=alert.largest_first()[:_MOST_CASES]).as_dict(listed=False)
    cases = [case | time_fields(case) for case in row["cases"]]
    return row | {"cases": cases, "case_count": len(alert.cases)}
