"""Prints rows in the format that was asked for."""

import csv
import io
import json
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from opbench_probe.base.spreadsheets import without_formulas
from opbench_probe.base.streams import is_unread

if TYPE_CHECKING:
    from opbench_tasks.base.document import Summary
    from opbench_tasks.gate.two_targets import ComparisonReport

# Per verdict, since a comment on a pull request is limited to 65,536 characters.
MARKDOWN_ROWS = 30


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"


def emit(text: str) -> None:
    print(text, end="", flush=True)


def print_summary(summary: "Summary", format: Format) -> None:
    from opbench_tasks.summary.render import as_markdown, as_text

    emit((as_text if format is Format.TABLE else as_markdown)(summary))


def print_compared(compared: "ComparisonReport", format: Format) -> set[str]:
    """Print a comparison, and return those of its findings that --fail-on can name."""
    from opbench_tasks.base.cases import TO_EXCLUDE
    from opbench_tasks.summary.comparison import summarise_comparison

    if format in (Format.TABLE, Format.MARKDOWN):
        most_rows = MARKDOWN_ROWS if format is Format.MARKDOWN else None
        print_summary(summarise_comparison(compared, most_rows), format)
    else:
        print_rows(compared.as_rows(), format, brief=[])
        for broken in compared.broken_files:
            logging.getLogger("opbench").warning("%s. %s", broken, TO_EXCLUDE)
    if compared.interrupted:
        raise KeyboardInterrupt
    return findings_of(compared)


def findings_of(compared: "ComparisonReport") -> set[str]:
    """Return the names of the comparison's findings, as --fail-on spells them."""
    found = {row.verdict.replace("candidate ", "") for row in compared.rows}
    found |= {"wrong" for row in compared.rows if row.output_change}
    found |= {"suspect" for row in compared.rows if row.is_suspect}
    found |= {"step"} if compared.has_a_harmed_step else set()
    found |= {"suspect" for step in compared.steps if step.whole.is_suspect}
    found |= {"failed"} if compared.broken_files else set()
    found |= {"unchecked"} if compared.has_unchecked else set()
    return found | {"memory" for row in compared.rows if row.memory_change}


def print_rows(rows: Sequence[Mapping[str, Any]], format: Format, brief: Sequence[str]) -> None:
    """Print rows. JSON and CSV get every column, and a table or Markdown only those in `brief`."""
    if format in (Format.JSON, Format.CSV):
        stream_rows([rows], format, list(rows[0] if rows else brief))
    else:
        from opbench_tasks.base.document import Quoted
        from opbench_tasks.summary.render import markdown_table, text_table

        table = text_table if format is Format.TABLE else markdown_table
        names = [name if name.isidentifier() else Quoted(name) for name in brief]
        emit(table(names, [[Quoted(_short(row[name])) for name in brief] for row in rows]) + "\n")


def stream_rows(
    batches: Iterable[Sequence[Mapping[str, Any]]], format: Format, names: Sequence[str]
) -> None:
    """Print JSON or CSV one batch at a time, and stop if the output's reader has closed it."""
    is_json, is_first = format is Format.JSON, True
    emit("[" if is_json else _as_csv([names]))
    for rows in filter(None, batches):
        if is_unread():
            break
        if is_json:
            emit(("" if is_first else ",") + json.dumps(as_json_values(rows), indent=1)[1:-2])
        else:
            emit(_as_csv(row.values() for row in rows))
        is_first = False
    if is_json:
        emit("]\n" if is_first else "\n]\n")


def _as_csv(lines: Iterable[Iterable[object]]) -> str:
    sheet = io.StringIO()
    writer = csv.writer(sheet, lineterminator="\n")
    writer.writerows([_cell(as_json_values(value)) for value in line] for line in lines)
    return sheet.getvalue()


def as_json_values(value: object) -> Any:
    """Convert a value to one that JSON can hold."""
    if isinstance(value, Mapping):
        return {str(key): as_json_values(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [as_json_values(item) for item in value]
    if isinstance(value, Decimal):  # DuckDB returns a sum of integers as a Decimal.
        return int(value) if value == int(value) else float(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, date):
        return value.isoformat()
    return value if value is None or isinstance(value, (str, int, float)) else str(value)


def _short(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return "" if value is None else as_json_values(value)


def _cell(value: object) -> object:
    if isinstance(value, (dict, list)):
        value = json.dumps(value)
    return without_formulas(value) if isinstance(value, str) else value
