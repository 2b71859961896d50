"""How long the built-in suite takes, what inspecting adds, and whether it raises false alarms.

python benchmarks/suite.py OTHER [--parts runs sample alarms]

OTHER is a second installation of this environment's torch.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from opbench_tasks.base.cases import Selection
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave

SAMPLED = {"short": 300, "long": 500}
Check = tuple[str, bool]


def opbench(*arguments: str) -> tuple[float, list[dict[str, Any]]]:
    command = [sys.executable, "-m", "opbench", *arguments, "--format=json", "--fail-on=none"]
    started = time.monotonic()
    rows = json.loads(subprocess.check_output(command))
    return time.monotonic() - started, rows


def runs(_: str) -> Iterator[Check]:
    for tag, most_s in ("quick", 180), ("short", 300):
        with tempfile.TemporaryDirectory() as store:
            wall_s, rows = opbench("run", f"--tag={tag}", f"--store={store}")
        statuses = Counter(row["status"] for row in rows if row["device"] == "cpu")
        met = wall_s <= most_s and set(statuses) <= {"ok", "skipped"}
        yield f"{tag}: {wall_s:.0f} s for {dict(statuses)}", met


def sample(_: str) -> Iterator[Check]:
    """Each case is timed with and without inspecting, in random order, as the machine drifts."""
    draw = random.Random(0)
    for tag, size in SAMPLED.items():
        took_s: dict[bool, list[float]] = {True: [], False: []}
        with open_wave([Target()], Timing()) as wave:
            cases = discover(wave, Selection(tag, devices=("cpu",))).cases
            wave.measure(cases[0])  # The interpreters' start is no case's time.
            for case in draw.sample(cases, size):
                for inspect in draw.sample([True, False], 2):
                    started = time.monotonic()
                    wave.measure(case, inspect=inspect)
                    took_s[inspect].append(time.monotonic() - started)
        added = sum(took_s[True]) / sum(took_s[False]) - 1
        yield f"{tag}: inspecting adds {added:.1%} to {size} cases", added <= 0.2
        whole = len(cases) * statistics.fmean(took_s[True]) / 60
        error = 2 * len(cases) * statistics.stdev(took_s[True]) / size**0.5 / 60
        yield f"{tag}: {len(cases)} cases would take {whole:.1f} ± {error:.1f} min", whole <= 120


def alarms(other: str) -> Iterator[Check]:
    wall_s, rows = opbench("compare", other, "current", "--device=cpu")
    verdicts = Counter(row["verdict"] for row in rows)
    false = [
        f"{row['case_name']} {row['direction']}"
        for row in rows
        if row["verdict"] not in ("same", "inconclusive", "skipped")
        or row["output_change"]
        or row["memory_change"]
    ]
    checked = dict(Counter(row["output_check"] for row in rows))
    yield f"{wall_s:.0f} s, {dict(verdicts)}, outputs {checked}; false alarms: {false}", not false
    unclear = verdicts["inconclusive"] / len(rows)
    yield f"inconclusive: {unclear:.1%}", unclear <= 0.05


def main() -> int:
    parts = {part.__name__: part for part in (runs, sample, alarms)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other")
    parser.add_argument("--parts", nargs="+", choices=parts, default=[*parts])
    given, missed = parser.parse_args(), False
    for name in given.parts:
        for text, met in parts[name](given.other):
            print(text, "" if met else "MISSED", flush=True)
            missed |= not met
    return missed


if __name__ == "__main__":
    sys.exit(main())
