"""Detects a file's format, and splits its readings into runs."""

import logging
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from opbench_tasks.base.text_files import BadFile, read_text
from opbench_tasks.tools.importing.logs import read_log
from opbench_tasks.tools.importing.readings import Reading, UnclearInput
from opbench_tasks.tools.importing.records import read_json
from opbench_tasks.tools.importing.sheets import read_sheet

LIMIT_MB = 20
_NOTHING = (
    "holds no result of operator_benchmark: no CSV header with Case Name and Execution Time above "
    "a row, no JSON record, and no line with 'Forward Execution Time (us)' or 'PyTorchObserver'"
)
Key = tuple[str, str, str, str]


@dataclass(frozen=True)
class Run:
    file: Path
    number: int  # Its position among the runs of its file.
    readings: list[Reading]


def key(reading: Reading) -> Key:
    return reading.framework, reading.name, reading.direction, reading.mode or ""


def read_runs(file: Path, mode: str) -> list[Run]:
    """Read the file's runs. `mode` is the default for readings that do not give one."""
    text = read_text(file, LIMIT_MB)
    try:
        by_format = [
            readings for read in (read_json, read_log, read_sheet) if (readings := read(text))
        ]
    except UnclearInput as unclear:
        raise BadFile(file, unclear.line, str(unclear)) from None
    if not by_format:
        raise BadFile(file, None, _NOTHING)
    readings, *others = sorted(by_format, key=lambda form: form[0].line)
    if others:
        raise BadFile(
            file, others[0][0].line, "results in another format begin here: split the file"
        )
    for reading in readings:
        reading.mode = reading.mode or (mode if reading.framework == "pytorch" else "eager")
    runs = [Run(file, number, own) for number, own in enumerate(_split(readings))]
    if repeats := sum(n - 1 for run in runs for n in Counter(map(key, run.readings)).values()):
        warning = "%s: %d cases repeat a name within a run, and get series of their own"
        logging.getLogger("opbench").warning(warning, file, repeats)
    return runs


def _split(readings: list[Reading]) -> list[list[Reading]]:
    """Split readings into runs.

    operator_benchmark appends each run to its CSV file with no separator, so a new run is
    recognised by its first case appearing again.
    """
    runs: list[list[Reading]] = []
    seen: set[Key] = set()
    for _, group in groupby(readings, lambda reading: reading.section):
        section = list(group)
        same_day = bool(runs) and section[0].day == runs[-1][-1].day
        starts_a_run = not (same_day and seen.isdisjoint(map(key, section)))
        for reading in section:
            if starts_a_run or key(reading) == key(runs[-1][0]):
                runs.append([])
                starts_a_run, seen = False, set()
            runs[-1].append(reading)
            seen.add(key(reading))
    return runs
