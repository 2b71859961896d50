"""Turns summaries and tables into text for a terminal, or into Markdown."""

from collections.abc import Callable, Sequence

from opbench_tasks.base.document import Line, Link, Quoted, Sentence, Summary

_MOST_CHARS = 300
Table = Callable[[Sequence[str], Sequence[Sequence[str]]], str]


def as_text(summary: Summary) -> str:
    return _document(summary, plain, text_table, headings=("", ""), bullet="")


def as_markdown(summary: Summary) -> str:
    return _document(summary, _markdown, markdown_table, headings=("# ", "## "), bullet="- ")


def text_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Align the columns. Names are never shortened, since they often differ only at the end."""
    lines = [[plain(cell) for cell in line] for line in (columns, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def markdown_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = (columns, ["---"] * len(columns), *rows)
    return "\n".join(f"| {' | '.join(map(_markdown, line))} |" for line in lines)


def plain(text: str) -> str:
    """Put a user's text on one line, and remove the control characters from it."""
    if not isinstance(text, Quoted):
        return text
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return line if len(line) <= _MOST_CHARS else line[: _MOST_CHARS - 1] + "…"


def with_commas(lines: Sequence[Line]) -> Line:
    return tuple(part for line in lines for part in (", ", *line))[1:]


def sentence(line: Line) -> Sentence:
    text = Sentence("".join(map(plain, line)))
    text.parts = line
    return text


def code_span(text: str) -> str:
    """Put a user's text in a Markdown code span, replacing the characters that could end it."""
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

    blocks = [headings[0] + "".join(map(part, summary.first_line)), lines(summary.facts)]
    for section in summary.sections:
        blocks.append(headings[1] + part(section.title))
        blocks += [f"{lines(own[:1])}\n{lines(own[1:], '  ')}".rstrip() for own in section.items]
        blocks.append(table(section.columns, section.rows) if section.rows else "")
        blocks.append(f"and {section.left_out} more" if section.left_out else "")
    return "\n\n".join(filter(None, [*blocks, lines(summary.footer)])) + "\n"


def _markdown(text: str) -> str:
    return f"<{text}>" if isinstance(text, Link) else code_span(text)
