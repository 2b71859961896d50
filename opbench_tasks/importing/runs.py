"""Tells a file's form, and the runs that it holds."""

import logging
import re
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from opbench_tasks.importing.logs import TIME_LABEL, read_log
from opbench_tasks.importing.readings import Reading, Unclear
from opbench_tasks.importing.records import read_json
from opbench_tasks.importing.sheets import read_sheet
from opbench_tasks.text_files import BadFile, read_text

LIMIT_MB = 20
_NOTHING = (
    "holds no result of operator_benchmark: no CSV header with Case Name and Execution Time above "
    "a row, no JSON record, and no line with 'Forward Execution Time (us)'"
)
Key = tuple[str, str, str, str]


@dataclass(frozen=True)
class Run:
    file: Path
    number: int  # In its file.
    readings: list[Reading]


def key(reading: Reading) -> Key:
    return reading.framework, reading.name, reading.direction, reading.mode or ""


def read_runs(file: Path, mode: str) -> list[Run]:
    """`mode` is for the readings that name none."""
    text = read_text(file, LIMIT_MB, fallback="cp1252")
    try:
        readings = read_json(text) or (read_log if re.search(TIME_LABEL, text) else read_sheet)(
            text
        )
    except Unclear as unclear:
        raise BadFile(file, unclear.line, str(unclear)) from None
    if not readings:
        raise BadFile(file, None, _NOTHING)
    for reading in readings:
        reading.mode = reading.mode or (mode if reading.framework == "pytorch" else "eager")
    runs = [Run(file, number, own) for number, own in enumerate(_split(readings))]
    if twins := sum(n - 1 for run in runs for n in Counter(map(key, run.readings)).values()):
        told = "%s: %d cases repeat a name within a run, and get series of their own"
        logging.getLogger("opbench").warning(told, file, twins)
    return runs


def _split(readings: list[Reading]) -> list[list[Reading]]:
    """A header begins a run if cases come again after it. So does the whole list, repeated."""
    runs: list[list[Reading]] = []
    seen: set[Key] = set()
    for _, section in groupby(readings, lambda reading: reading.section):
        for part in _repeats(list(section)):
            keys = set(map(key, part))
            if not runs or keys & seen or part[0].day != runs[-1][-1].day:
                runs.append([])
                seen = set()
            runs[-1] += part
            seen |= keys
    return runs


def _repeats(readings: list[Reading]) -> list[list[Reading]]:
    """The harness adds each run to its CSV, with nothing between."""
    keys, count = list(map(key, readings)), len(readings)
    size = next(n for n in range(1, count + 1) if not count % n and keys[n:] == keys[: count - n])
    return [readings[start : start + size] for start in range(0, count, size)]
