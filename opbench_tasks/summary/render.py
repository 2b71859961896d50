"""Turns summaries and tables into text for a terminal, into Markdown or into HTML."""

import html
from collections.abc import Callable, Sequence

from opbench_tasks.summary.document import Line, Link, Quoted, Section, Summary

_MOST_CHARS = 300
Table = Callable[[Sequence[str], Sequence[Sequence[str]]], str]


def as_text(summary: Summary) -> str:
    return _document(summary, plain, text_table, headings=("", ""), bullet="")


def as_markdown(summary: Summary) -> str:
    return _document(summary, _markdown, markdown_table, headings=("# ", "## "), bullet="- ")


def as_html(summary: Summary) -> str:
    blocks = [f"<h1>{_html(summary.headline)}</h1>", html_list(summary.facts)]
    blocks += map(html_section, summary.sections)
    return "\n".join([*blocks, html_list(summary.footer)]) + "\n"


def html_section(section: Section) -> str:
    blocks = [f"<h2>{_html(section.title)}</h2>", *map(html_item, section.items)]
    if section.rows:
        head = "".join(f'<th align="left">{_html(name)}</th>' for name in section.columns)
        rows = ("".join(f"<td>{_html(cell)}</td>" for cell in row) for row in section.rows)
        body = "".join(f"<tr>{row}</tr>\n" for row in (head, *rows))
        blocks.append(f'<table cellpadding="4">{body}</table>')
    return "\n".join(blocks + [f"<p>and {section.left_out} more</p>"] * bool(section.left_out))


def html_item(lines: Sequence[Line]) -> str:
    return f"<h3>{''.join(map(_html, lines[0]))}</h3>{html_list(lines[1:])}"


def text_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns. Names are never cut to fit, since they differ at their ends."""
    lines = [[plain(cell) for cell in line] for line in (columns, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def markdown_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = (columns, ["---"] * len(columns), *rows)
    return "\n".join(f"| {' | '.join(map(_markdown, line))} |" for line in lines)


def plain(text: str) -> str:
    """A user's text goes on one line, with nothing in it that a terminal would obey."""
    if not isinstance(text, Quoted):
        return text
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return line if len(line) <= _MOST_CHARS else line[: _MOST_CHARS - 1] + "…"


def code_span(text: str) -> str:
    """A user's text goes in one, less the two characters that could end it."""
    if isinstance(text, Quoted) and (line := plain(text)):
        return "`" + line.replace("`", "'").replace("|", "¦") + "`"
    return plain(text)


def _document(
    summary: Summary,
    part: Callable[[str], str],
    table: Table,
    headings: tuple[str, str],
    bullet: str,
) -> str:
    def lines(items: Sequence[Line], indent: str = "") -> str:
        return "\n".join(indent + bullet + "".join(map(part, line)) for line in items)

    blocks = [headings[0] + part(summary.headline), lines(summary.facts)]
    for section in summary.sections:
        blocks.append(headings[1] + section.title)
        blocks += [f"{lines(own[:1])}\n{lines(own[1:], '  ')}".rstrip() for own in section.items]
        blocks += [table(section.columns, section.rows)] * bool(section.rows)
        blocks += [f"and {section.left_out} more"] * bool(section.left_out)
    return "\n\n".join(filter(None, [*blocks, lines(summary.footer)])) + "\n"


def _markdown(text: str) -> str:
    return f"<{text}>" if isinstance(text, Link) else code_span(text)


def _html(text: str) -> str:
    safe = html.escape(plain(text))
    if isinstance(text, Link):
        return f'<a href="{safe}">{safe}</a>'
    return f"<code>{safe}</code>" if isinstance(text, Quoted) else safe


def html_list(lines: Sequence[Line]) -> str:
    return "<ul>" + "".join(f"<li>{''.join(map(_html, line))}</li>\n" for line in lines) + "</ul>"
