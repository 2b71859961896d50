"""Parses operator_benchmark's CSV files, also after a spreadsheet has saved them."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

from opbench_probe.base.choices import FRAMEWORKS
from opbench_tasks.tools.importing.readings import Reading, UnclearInput, shown

# Each column is found by a part of its title, since older files have "Benchamrking Module Name".
_COLUMNS = {
    "framework": "framework",
    "op": "module name",
    "name": "case name",
    "tag": "^tag$",
    "backward": "run.backward",
    "time": "execution time",
}
_BOOLEANS = {
    **dict.fromkeys(
        ["true", "1", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"], True
    ),
    **dict.fromkeys(["false", "0", "no", "falsch", "faux", "falso", "onwaar"], False),
}
_OTHER_MARK = {".": ",", ",": "."}


@dataclass(frozen=True)
class _Row:
    line: int
    section: int
    cells: dict[str, str]


def read_sheet(text: str) -> list[Reading]:
    """Return the readings in the text's CSV, or none if it has no CSV header."""
    lines = text.split("\n")
    for start, line in enumerate(lines):
        for delimiter in ",;\t|" if "case name" in _title(line) else ():
            if {"name", "time"} <= _columns(line.split(delimiter)).keys():
                rows = list(_rows("\n".join(lines[start:]), start, delimiter))
                mark = _decimal_mark(rows, delimiter)
                return [_reading(row, mark) for row in rows]
    return []


def _title(cell: str) -> str:
    return " ".join(cell.replace('"', "").lower().split())


def _columns(cells: list[str]) -> dict[str, int]:
    """Map each known column to its position among the header's cells.

    A cell counts for one column at most, so splitting at the wrong delimiter finds only one.
    """
    places: dict[str, int] = {}
    for place, cell in enumerate(cells):
        own = [name for name, part in _COLUMNS.items() if re.search(part, _title(cell))]
        places = dict.fromkeys(own[:1], place) | places
    return places


def _rows(text: str, skipped: int, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    columns, width, section = dict[str, int](), 0, 0
    try:
        for row in reader:
            line, cells = skipped + reader.line_num, [cell.strip() for cell in row]
            filled = [cell for cell in cells if cell.strip("-:")]
            if any(_title(cell) == "case name" for cell in cells) or not columns:
                columns, width, section = _header(line, cells), len(cells), section + 1
            elif len(filled) < 2 and not "".join(filled).lower().startswith(tuple(FRAMEWORKS)):
                continue  # Skip a title, a note or a horizontal rule.
            elif any(cells[width:]):
                raise UnclearInput(
                    line, "the row has more cells than the header: quote any that contains a comma"
                )
            elif len(cells) <= max(columns.values()):
                raise UnclearInput(
                    line, "the row has fewer cells than the header: the file may be cut short"
                )
            else:
                yield _Row(line, section, {name: cells[at] for name, at in columns.items()})
    except csv.Error as error:
        raise UnclearInput(skipped + reader.line_num, f"not valid CSV: {error}") from None


def _header(line: int, cells: list[str]) -> dict[str, int]:
    times = [title for title in map(_title, cells) if _COLUMNS["time"] in title]
    if len(times) != 1:
        raise UnclearInput(
            line, f"exactly one column must be called Execution Time, but {len(times)} are"
        )
    if not re.fullmatch(r"execution time( ?[(\[][uµ]s[)\]])?", times[0]):
        raise UnclearInput(line, f"the column {shown(times[0])} may not be a time in us")
    return _columns(cells)


def _decimal_mark(rows: list[_Row], delimiter: str) -> str:
    """Return the decimal mark of the times, "." or ",".

    A number such as 1,234 is ambiguous. The column's other numbers decide or, if they are all
    ambiguous, the delimiter does.
    """
    sure: dict[str, _Row] = {}
    doubtful: dict[str, _Row] = {}
    for row in rows:
        if marks := re.findall("[.,]", time := row.cells["time"]):
            either = re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*", time)
            (doubtful if either else sure).setdefault(marks[-1], row)
    usual = "," if delimiter == ";" else "."
    mark = next(iter(sure), usual)
    # A German spreadsheet reads 2.459 as 2459, and saves it as 2.459 again.
    if clash := sure.get(_OTHER_MARK[mark]) or (not sure and doubtful.get(_OTHER_MARK[mark])):
        cause = f"{shown(clash.cells['time'])} may have a decimal mark or a thousands separator"
        raise UnclearInput(clash.line, f"{cause}: save the times with decimal points, as in 1234.5")
    if (grouped := doubtful.get(_OTHER_MARK[mark])) is not None:
        cause = (
            f"{shown(grouped.cells['time'])} seems to have a thousands separator, since the other "
            f"times have the decimal mark {mark!r}"
        )
        raise UnclearInput(grouped.line, f"{cause}: save them all with one mark, and no grouping")
    return mark


def _reading(row: _Row, mark: str) -> Reading:
    cells = row.cells
    if not cells["name"]:
        raise UnclearInput(row.line, "the row has no Case Name: if it holds totals, remove it")
    name, backward_cell = cells["name"].removesuffix("_BACKWARD"), cells.get("backward")
    backward = (
        name != cells["name"] if backward_cell is None else _BOOLEANS.get(backward_cell.lower())
    )
    if backward is None:
        raise UnclearInput(
            row.line, f"run_backward is {shown(backward_cell)}, but must be true or false"
        )
    if name != cells["name"] and not backward:
        raise UnclearInput(row.line, "the name ends in _BACKWARD, but run_backward is false")
    if (framework := cells.get("framework", "pytorch").lower()) not in FRAMEWORKS:
        raise UnclearInput(row.line, f"{shown(cells['framework'])} is neither PyTorch nor Caffe2")
    groups = rf"\d{{1,3}}(?:[{_OTHER_MARK[mark]}'\s]\d{{3}})+"
    if not re.fullmatch(rf"(\d+|{groups})([{mark}]\d+)?([eE][-+]?\d+)?", cells["time"]):
        raise UnclearInput(row.line, f"the Execution Time {shown(cells['time'])} is not a number")
    return Reading(
        line=row.line,
        section=row.section,
        framework=framework,
        op=cells.get("op"),
        name=name,
        direction="backward" if backward else "forward",
        tag=cells.get("tag"),
        times_us=[
            float(re.sub(rf"[{_OTHER_MARK[mark]}'\s]", "", cells["time"]).replace(mark, "."))
        ],
    )
