"""Slack, through an incoming webhook."""

import html
import json
from collections.abc import Iterator
from typing import Any

from opbench_tasks.base.document import MOST_ROWS, Line, Link, Summary
from opbench_tasks.outputs.post.sender import TEST_TEXT, Message, News, Sender
from opbench_tasks.outputs.post.web import request
from opbench_tasks.settings.destinations import Slack
from opbench_tasks.summary.render import code_span
from opbench_tasks.summary.run import summarise

_MOST_BLOCK_CHARS = 3000
# Slack documents no limit for a whole message, but has refused some of 11,000 characters.
# A message of this length also stays under the limit of 50 blocks.
_MOST_CHARS = 8000


class SlackSender(Sender[Slack]):
    def messages(self, news: News) -> list[Message]:
        for rows in range(MOST_ROWS, 0, -1):
            payload = _payload(summarise(news.report, rows))
            if len(json.dumps(payload, ensure_ascii=False)) <= _MOST_CHARS:
                break
        return [Message(f"POST {self.destination.url}", payload, "summary")]

    def send(self, message: Message) -> None:
        request("POST", self.reveal(self.destination.url), message.body)

    def send_test(self) -> None:
        block = {"type": "section", "text": {"type": "mrkdwn", "text": TEST_TEXT}}
        self.send(Message("test", {"text": TEST_TEXT, "blocks": [block]}))


def _payload(summary: Summary) -> dict[str, Any]:
    groups = [[f"*{_text(summary.first_line)}*", *map(_text, summary.facts)]]
    for section in summary.sections:
        columns = f"  ({', '.join(section.columns)})" if section.rows else ""
        lines = [f"*{section.title}*{columns}"]
        for first, *details in section.items:
            lines += [f"• {_text(first)}", *(f"      {_text(line)}" for line in details)]
        lines += ["• " + "  ".join(_text((cell,)) for cell in row) for row in section.rows]
        groups.append([*lines, f"and {section.left_out} more"] if section.left_out else lines)
    groups.append([*map(_text, summary.footer)])
    # `verbatim` keeps Slack from making links and mentions of what only looks like them.
    texts = [
        {"type": "mrkdwn", "verbatim": True, "text": text}
        for lines in groups
        for text in _packed(lines)
    ]
    blocks = [{"type": "section", "text": text} for text in texts]
    quiet = {"unfurl_links": False, "unfurl_media": False}
    return {"text": f"opbench: {_text(summary.first_line)}", "blocks": blocks, **quiet}


def _text(line: Line) -> str:
    parts = ((part, html.escape(code_span(part), quote=False)) for part in line)
    return "".join(f"<{safe}>" if isinstance(part, Link) else safe for part, safe in parts)


def _packed(lines: list[str]) -> Iterator[str]:
    text = ""
    for line in lines:
        if len(line) >= _MOST_BLOCK_CHARS:  # Escapes have made it five times as long.
            line = line[: _MOST_BLOCK_CHARS - 10].rpartition("&")[0] + "…"
            line += "`" if line.count("`") % 2 else ""
        if len(text) + len(line) >= _MOST_BLOCK_CHARS:
            yield text
            text = ""
        text = f"{text}\n{line}" if text else line
    if text:
        yield text
