"""Prints rows in the format that was asked for."""

import csv
import io
import json
import os
import sys
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opbench_tasks.report.document import Summary


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"


def emit(text: str) -> None:
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:  # `| head` has seen enough. Typer would exit with 1, as for a finding.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_summary(summary: "Summary", format: Format) -> None:
    from opbench_tasks.report.render import as_markdown, as_text

    emit((as_text if format is Format.TABLE else as_markdown)(summary))


def print_rows(rows: Sequence[Mapping[str, Any]], format: Format, brief: Sequence[str]) -> None:
    """JSON and CSV hold every column; the two formats for people, only the `brief` ones."""
    if format is Format.JSON:
        emit(json.dumps(rows, indent=1) + "\n")
    elif format is Format.CSV:
        sheet = io.StringIO()
        writer = csv.writer(sheet, lineterminator="\n")
        writer.writerow(rows[0] if rows else brief)
        writer.writerows([_cell(value) for value in row.values()] for row in rows)
        emit(sheet.getvalue())
    else:
        from opbench_tasks.report.document import Quoted
        from opbench_tasks.report.render import markdown_table, text_table

        table = text_table if format is Format.TABLE else markdown_table
        emit(table(brief, [[Quoted(row[column]) for column in brief] for row in rows]) + "\n")


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, (dict, list)):
        return json.dumps(value)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
