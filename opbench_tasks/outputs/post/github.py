"""GitHub: an issue for each alert, and the summary of the job under Actions.

The existing issues are read first, so retrying an interrupted attempt creates no duplicates.
"""

import functools
import logging
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from httpx import Response

from opbench_tasks.base.document import Quoted, Section, Summary
from opbench_tasks.base.errors import WorkError
from opbench_tasks.base.wording import case_title
from opbench_tasks.outputs.post import web
from opbench_tasks.outputs.post.sender import (
    TEST_TEXT,
    TEST_TITLE,
    Message,
    News,
    Refused,
    Sender,
    is_news,
)
from opbench_tasks.settings.destinations import GitHub
from opbench_tasks.summary.alert_lines import alert_lines
from opbench_tasks.summary.devices import Crossover, find_crossovers, rows_of, side_by_side_section
from opbench_tasks.summary.limits import with_kernel_shares
from opbench_tasks.summary.render import as_markdown, code_span
from opbench_tasks.summary.run import summarise
from opbench_tasks.summary.times import change_cells
from opbench_tasks.track.alert_rows import AlertRow, by_weight
from opbench_tasks.track.decisions import AlertState

_MARK = re.compile(r"<!-- opbench alert (?P<alert>\w+) of run (?P<run>[\w-]+) -->")
# What follows this line has one run's times. Updating it would edit the issue every night.
_WRITTEN_ONCE = "\n<!-- opbench keeps the rest -->\n"
_MOST_PAIRS = 5
JOB_SUMMARY = "GITHUB_STEP_SUMMARY"
_MOST_TITLE_CHARS = 250
_MOST_CASES = 50  # At 1,000 characters for the longest row, within the 65,536 of a body.
PAUSE_S = 1  # After each write, as GitHub asks.
_REASONS = {AlertState.CLOSED: "completed", AlertState.ACCEPTED: "not_planned"}


class GitHubSender(Sender[GitHub]):
    keeps_state = True

    def messages(self, news: News) -> Iterator[Message]:
        if os.environ.get(JOB_SUMMARY) and is_news(news.report):
            yield Message(f"Append to ${JOB_SUMMARY}", as_markdown(summarise(news.report)), "job")
        if self.destination.repository:
            yield from self._changes(news)

    def send(self, message: Message) -> None:
        if message.key:
            add_to_job_summary(message.body)
        else:
            method, url = message.action.split(" ", 1)
            self._write(method, url, message.body)

    def send_test(self) -> None:
        if os.environ.get(JOB_SUMMARY):
            self.send(Message("test", TEST_TEXT, "job"))
        elif not self.destination.repository:
            raise WorkError("it has no repository, and this is not a job of GitHub Actions")
        if self.destination.repository:
            home = f"{self._api}/repos/{self.destination.repository}"
            self.send(self._label(home))
            text = {"title": TEST_TITLE, "body": TEST_TEXT, "labels": [self.destination.label]}
            number = self._write("POST", f"{home}/issues", text).json()["number"]
            self._write("PATCH", f"{home}/issues/{number}", _closing(AlertState.ACCEPTED))

    def keep_comment(self, number: int, mark: str, text: str) -> None:
        """Put the text on that pull request, in place of the comment that starts with the mark."""
        home, body = f"{self._api}/repos/{self.destination.repository}/issues", f"{mark}\n{text}"
        comments = self._listed(f"{home}/{number}/comments?per_page=100")
        if own := [comment for comment in comments if (comment["body"] or "").startswith(mark)]:
            self._request("PATCH", f"{home}/comments/{own[0]['id']}", {"body": body})
        else:
            self._request("POST", f"{home}/{number}/comments", {"body": body})

    def head_of(self, number: int) -> str:
        """Return the latest commit of that pull request."""
        url = f"{self._api}/repos/{self.destination.repository}/pulls/{number}"
        return str(self._request("GET", url, None).json()["head"]["sha"])

    def _write(self, method: str, url: str, body: dict[str, Any]) -> Response:
        try:
            return self._request(method, url, body)
        except Refused as refusal:
            if url.endswith("/labels"):  # Stop: unlabelled issues would be created each night.
                raise WorkError(str(refusal)) from None
            if not body.get("assignees") or "assignee" not in str(refusal):
                raise
            left = ", ".join(body["assignees"])
            logging.getLogger("opbench").warning("GitHub cannot assign an issue to %s", left)
        finally:
            time.sleep(PAUSE_S)
        return self._write(method, url, body | {"assignees": []})

    def _label(self, home: str) -> Message:
        """Create the label first. If the token may not, GitHub would silently leave it off."""
        return Message(f"POST {home}/labels", {"name": self.destination.label, "color": "d55e00"})

    @property
    def _api(self) -> str:
        api = self.destination.api_url or os.environ.get("GITHUB_API_URL")
        return (api or "https://api.github.com").rstrip("/")

    def _changes(self, news: News) -> list[Message]:
        home, alerts = f"{self._api}/repos/{self.destination.repository}", by_weight(news.alerts)
        issues = {mark["alert"]: (issue, mark["run"]) for mark, issue in self._issues(home)}
        created, changed = [], []
        crossovers = functools.cache(lambda: find_crossovers(rows_of(news.report)))
        for alert in alerts:
            text = _text(alert, news)
            if alert.alert_id in issues:
                issue, _ = issues.pop(alert.alert_id)
                body = issue["body"].replace("\r\n", "\n")
                text["body"] += "".join(body.partition(_WRITTEN_ONCE)[1:])
                same = body.strip() == text["body"].strip()
                change = ({} if same else text) | _closing(alert.state)
                was_fixed = f" {alert.alert_id} is closed" in issue["body"]
                if was_fixed and alert.state == AlertState.OPEN:
                    change["state"] = "open"  # The run that fixed it was voided.
                changed.append((issue, change))
            elif alert.state == AlertState.OPEN:
                text["body"] += _on_both_devices(alert, crossovers(), news.report.plan.run_id)
                owners = {
                    "labels": [self.destination.label],
                    "assignees": list(self.destination.assignees),
                }
                created.append(Message(f"POST {home}/issues", text | owners))
        for alert_id, (issue, run_id) in issues.items():
            if run_id in news.revised_runs and alert_id not in news.alert_ids:
                changed.append((issue, _closing(AlertState.ACCEPTED)))
        patches = [
            Message(f"PATCH {home}/issues/{issue['number']}", change)
            for issue, change in changed
            # What a person has closed stays closed.
            if change and "open" in (issue["state"], change.get("state"))
        ]
        return [self._label(home), *created, *patches] if created else patches

    def _issues(self, home: str) -> Iterator[tuple[re.Match[str], dict[str, Any]]]:
        # The oldest first, so that an issue which someone opens meanwhile shifts no page.
        url = f"{home}/issues?labels={self.destination.label}&state=all&direction=asc&per_page=100"
        for issue in self._listed(url):
            if "pull_request" not in issue and (mark := _MARK.match(issue["body"] or "")):
                yield mark, issue

    def _listed(self, url: str) -> Iterator[dict[str, Any]]:
        while url:
            yield from (page := self._request("GET", url, None)).json()
            url = page.links.get("next", {}).get("url", "")

    def _request(self, method: str, url: str, body: Any) -> Response:
        headers = {
            "Accept": "application/vnd.github+json",
            "Authorization": f"Bearer {self.reveal(self.destination.token)}",
            "User-Agent": "opbench",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        for _ in range(3):
            if not url.startswith(f"{self._api}/"):
                raise WorkError("it sends us to another server, which must not get the token")
            reply = web.request(method, url, body, headers, _asked_wait_s, _is_harmless)
            if not reply.has_redirect_location:
                return reply
            url = reply.headers["location"]  # The repository was renamed.
        raise WorkError("it redirects in a circle")


def add_to_job_summary(text: str) -> None:
    with Path(os.environ[JOB_SUMMARY]).open("a", encoding="utf-8") as file:
        file.write(f"\n{text}")


def _text(alert: AlertRow, news: News) -> dict[str, str]:
    settings, track = news.report.settings, news.report.plan.track
    (_, title), *lines = alert_lines(alert, settings)
    rows = [
        [
            Quoted(case_title(vars(case))),
            Quoted(case.testbed),
            *(change_cells(vars(case)) if case.ratio else ["", Quoted(case.reason), "", ""]),
            case.fixed_run or "",
        ]
        for case in alert.largest_first()
    ]
    columns = ["case", "testbed", "before", "after", "change", "interval", "fixed in"]
    fields = [vars(case) for case in alert.largest_first()]
    cases = with_kernel_shares(Section("Cases", columns, rows), fields).cut(_MOST_CASES)
    heading = f"Alert {alert.alert_id} is {alert.state}"
    footer = [(f"Found by run {alert.opened_run} of track ", Quoted(track))]
    page = Summary(heading, lines, [cases], [*footer, ("Dashboard: ", news.report.dashboard)])
    mark = f"<!-- opbench alert {alert.alert_id} of run {alert.opened_run} -->"
    # In a title, even a code span may turn @name into a mention.
    name = code_span(Quoted(title[: _MOST_TITLE_CHARS - 20])).replace("@", "(at)")
    return {
        "title": f"{alert.kind.capitalize()}: {name}"[:_MOST_TITLE_CHARS],
        "body": f"{mark}\n{as_markdown(page)}",
    }


def _on_both_devices(alert: AlertRow, crossovers: list[Crossover], run_id: str) -> str:
    """Return the end of a new issue: its cases' CPU and GPU times, if the run has timed both."""
    own = {case.case_id for case in alert.cases}
    pairs = [
        (group, pair)
        for group in crossovers
        for pair in group.pairs
        if own & {pair.cpu["case_id"], pair.gpu["case_id"]}
    ]
    section = side_by_side_section(pairs).cut(_MOST_PAIRS)
    page = Summary(f"In run {run_id}", [], [section], [])
    return _WRITTEN_ONCE + as_markdown(page) if pairs else ""


def _closing(state: AlertState) -> dict[str, str]:
    return {"state": "closed", "state_reason": _REASONS[state]} if state in _REASONS else {}


def _is_harmless(reply: Response) -> bool:
    exists = reply.status_code == 422 and "already_exists" in reply.text
    return reply.has_redirect_location or (exists and reply.url.path.endswith("/labels"))


def _asked_wait_s(reply: Response) -> float | None:
    headers = reply.headers
    if reply.status_code not in (403, 429):
        return None
    if "retry-after" in headers:
        return float(headers["retry-after"])
    if headers.get("x-ratelimit-remaining") == "0":
        return float(headers["x-ratelimit-reset"]) - time.time()
    return 60 if reply.status_code == 429 or "rate limit" in reply.text else None
