"""Prints rows in the format that was asked for."""

import csv
import json
import os
import sys
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"


def print_rows(rows: Sequence[Mapping[str, Any]], format: Format, brief: Sequence[str]) -> None:
    """JSON and CSV hold every column; the two formats for people, only the `brief` ones."""
    try:
        _print(rows, format, brief)
        sys.stdout.flush()
    except BrokenPipeError:  # `| head` has seen enough. Typer would exit with 1, as for a finding.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _print(rows: Sequence[Mapping[str, Any]], format: Format, brief: Sequence[str]) -> None:
    if format is Format.JSON:
        print(json.dumps(rows, indent=1))
    elif format is Format.CSV:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(rows[0])
        writer.writerows([_cell(value) for value in row.values()] for row in rows)
    else:
        from opbench_tasks.report.render import markdown_table, text_table
        from opbench_tasks.report.summary import Quoted

        table = text_table if format is Format.TABLE else markdown_table
        print(table(brief, [[Quoted(row[column]) for column in brief] for row in rows]))


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, dict):
        return json.dumps(value)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
