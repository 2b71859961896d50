"""Turns summaries and tables into text for a terminal or into Markdown."""

from collections.abc import Callable, Sequence

from opbench_tasks.report.document import Quoted, Summary

_MOST_CHARS = 300
Table = Callable[[Sequence[str], Sequence[Sequence[str]]], str]


def as_text(summary: Summary) -> str:
    return _document(summary, _plain, text_table, headings=("", ""), bullet="")


def as_markdown(summary: Summary) -> str:
    return _document(summary, _markdown, markdown_table, headings=("# ", "## "), bullet="- ")


def text_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns. Names are never cut to fit, since they differ at their ends."""
    lines = [[_plain(cell) for cell in line] for line in (columns, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def markdown_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = (columns, ["---"] * len(columns), *rows)
    return "\n".join(f"| {' | '.join(map(_markdown, line))} |" for line in lines)


def _document(
    summary: Summary,
    part: Callable[[str], str],
    table: Table,
    headings: tuple[str, str],
    bullet: str,
) -> str:
    def lines(items: Sequence[Sequence[str]]) -> str:
        return "\n".join(bullet + "".join(map(part, line)) for line in items)

    blocks = [headings[0] + summary.headline, lines(summary.facts)]
    for section in summary.sections:
        blocks += [headings[1] + section.title, table(section.columns, section.rows)]
        if section.left_out:
            blocks.append(f"and {section.left_out} more")
    return "\n\n".join([*blocks, lines(summary.footer)]) + "\n"


def _plain(text: str) -> str:
    """A user's text goes on one line, with nothing in it that a terminal would obey."""
    if not isinstance(text, Quoted):
        return text
    line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return line if len(line) <= _MOST_CHARS else line[: _MOST_CHARS - 1] + "…"


def _markdown(text: str) -> str:
    """A user's text goes in a code span, less the two characters that could end one."""
    if isinstance(text, Quoted) and (line := _plain(text)):
        return "`" + line.replace("`", "'").replace("|", "¦") + "`"
    return _plain(text)
