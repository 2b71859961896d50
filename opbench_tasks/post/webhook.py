"""Any service that takes JSON. docs/posting.md gives the fields."""

from collections import Counter
from typing import Literal

from opbench_probe.protocol import digest
from opbench_tasks.post.destination import Destination, Message, News, Reveal, is_news
from opbench_tasks.post.secrets import Secret
from opbench_tasks.post.web import request
from opbench_tasks.summary.alert_lines import AlertRow, by_weight, largest_first
from opbench_tasks.summary.headline import action_needed
from opbench_tasks.summary.render import as_markdown
from opbench_tasks.summary.run import summarise

_MOST_ALERTS, _MOST_CASES = 50, 5


class Webhook(Destination):
    kind: Literal["webhook"]
    url: Secret
    token: Secret | None = None

    def messages(self, news: News, reveal: Reveal) -> list[Message]:
        report, summary = news.report, summarise(news.report)
        new, fixed = report.new_alerts, report.earlier_alerts("closed")
        body = {
            "version": 1,
            "id": f"{report.plan.run_id}-{digest(report.edition, self.operators)[:8]}",
            "run_id": report.plan.run_id,
            "track": report.plan.track,
            "action_needed": action_needed(report),
            "headline": summary.headline,
            "markdown": as_markdown(summary),
            "dashboard": str(report.dashboard),
            "verdicts": dict(Counter(finding.verdict for finding in report.findings)),
            "new_alert_count": len(new),
            "new_alerts": _briefly(new),
            "fixed_alert_count": len(fixed),
            "fixed_alerts": _briefly(fixed),
        }
        return [Message(f"POST {self.url}", body, "summary")] * is_news(report)

    def send(self, message: Message, reveal: Reveal) -> None:
        headers = {"Idempotency-Key": message.body["id"]}
        headers |= {"Authorization": f"Bearer {reveal(self.token)}"} if self.token else {}
        request("POST", reveal(self.url), message.body, headers)


def _briefly(alerts: list[AlertRow]) -> list[AlertRow]:
    return [
        alert | {"case_count": len(alert["cases"]), "cases": largest_first(alert)[:_MOST_CASES]}
        for alert in by_weight(alerts)[:_MOST_ALERTS]
    ]
