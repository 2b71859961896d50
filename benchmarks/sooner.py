"""The wall time and memory of `opbench compare` beside the release's, and of two lanes beside one.

python benchmarks/sooner.py RELEASE OTHER [--parts PART ...] [--every N]

RELEASE is a checkout of commit ca38691. OTHER is a second installation of this environment's torch.
With --every, `short` has the cases of only every Nth operator.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

Check = tuple[str, bool]
QUICK = ["--tag=quick", "--device=cpu"]
EIGHT = ["--tag=quick", "--device=cpu", "--operators=lt,sum"]  # Nine, less the first.
LOOK_EVERY_S = 0.5


@dataclass(frozen=True)
class Ran:
    wall_s: float
    rows: list[dict[str, Any]]
    peak_mb: float  # Proportional set size, of opbench and all its probes. Zero unless watched.

    def __str__(self) -> str:
        verdicts = Counter(row.get("verdict") or row.get("status") for row in self.rows)
        return f"{self.wall_s:.0f} s {dict(verdicts)}"


def opbench(
    *arguments: str, release: Path | None = None, lanes: int = 0, watch: bool = False
) -> Ran:
    """Reading the memory takes time from the probes, so a run that is watched is not timed."""
    env = dict(os.environ) | ({"OPBENCH_TIMING__LANES": str(lanes)} if lanes else {})
    if release:
        env["PYTHONPATH"] = os.pathsep.join(str(release / part) for part in ("", "flows", "probe"))
    command = [sys.executable, "-m", "opbench", *arguments, "--format=json"]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "rows").open("w+") as output:
        started, peak_mb = time.monotonic(), 0.0
        process = psutil.Popen(
            command, cwd=folder, env=env, stdout=output, stderr=subprocess.DEVNULL
        )
        while watch and process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak_mb = max(peak_mb, sum(one.memory_full_info().pss for one in family) / 1e6)
            time.sleep(LOOK_EVERY_S)
        process.wait()
        output.seek(0)
        return Ran(time.monotonic() - started, json.load(output), peak_mb)


def beside_the_release(title: str, target: float, release: Path, *arguments: str) -> Check:
    now, was = opbench("compare", *arguments), opbench("compare", *arguments, release=release)
    ratio = now.wall_s / was.wall_s
    return f"{title}: {now}, against {was}: {ratio:.2f} (target {target:.2f})", ratio <= target


def case_flags(rows: list[dict[str, Any]]) -> list[str]:
    return [f"--case={row['case_id']}" for row in rows]


def quick(given: argparse.Namespace) -> Iterator[Check]:
    yield beside_the_release("quick", 1 / 4, given.release, "current", "current", *QUICK)


def eight(given: argparse.Namespace) -> Iterator[Check]:
    cases = case_flags(opbench("list", *EIGHT).rows[1:])
    arguments = ["current", "current", *EIGHT, *cases]
    yield beside_the_release(f"{len(cases)} cases", 1 / 3, given.release, *arguments)
    was = opbench("compare", *arguments, release=given.release, watch=True).peak_mb
    one, two = (opbench("compare", *arguments, lanes=n, watch=True).peak_mb for n in (1, 2))
    yield (
        f"their memory: {one:.0f} MB, against {was:.0f}; a second lane adds {two - one:.0f}",
        one <= was,
    )


def short(given: argparse.Namespace) -> Iterator[Check]:
    rows = opbench("list", "--device=cpu", release=given.release).rows
    ops = sorted({row["op"] for row in rows})[:: given.every]
    cases = case_flags([row for row in rows if row["op"] in ops])
    arguments = ["current", "current", "--device=cpu", *cases]
    yield beside_the_release(f"{len(cases)} cases of short", 1 / 5, given.release, *arguments)


def installations(given: argparse.Namespace) -> Iterator[Check]:
    arguments = [str(given.other), "current", *QUICK]
    yield beside_the_release("quick, two installations", 1 / 3, given.release, *arguments)


def lanes(_: argparse.Namespace) -> Iterator[Check]:
    """In the order one, two, two, one, since the machine drifts."""
    runs = [opbench("run", *QUICK, "--store=store", lanes=number) for number in (1, 2, 2, 1)]
    walls_s = [run.wall_s for run in runs]
    gain = (walls_s[0] + walls_s[3]) / (walls_s[1] + walls_s[2])
    yield (
        f"two lanes: {gain:.2f} times the cases a second; {', '.join(map(str, runs))}",
        gain >= 1.6,
    )
    a, b, c, d = ({row["case_id"]: row["median_us"] for row in run.rows} for run in runs)
    shift = statistics.median((b[key] * c[key] / a[key] / d[key]) ** 0.5 for key in a) - 1
    yield f"two lanes move the median stored time by {shift:+.1%}", abs(shift) <= 0.03


def main() -> int:
    parts = {part.__name__: part for part in (quick, eight, short, installations, lanes)}
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "release", "other":
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--parts", nargs="+", choices=parts, default=[*parts])
    parser.add_argument("--every", type=int, default=1)
    given, missed = parser.parse_args(), False
    for name in given.parts:
        for text, met in parts[name](given):
            print(text, "" if met else "MISSED", flush=True)
            missed |= not met
    return missed


if __name__ == "__main__":
    sys.exit(main())
