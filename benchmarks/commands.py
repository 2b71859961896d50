"""The wall time of opbench's commands, and of two lanes beside one.

python benchmarks/commands.py [--release FOLDER] [--transformers ENVIRONMENT] [--parts PART ...]

ENVIRONMENT has torch and transformers. Most aims are shares of the time that commit 4e84cb9 takes,
so they are checked only if --release names a checkout of that commit.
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
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Check = tuple[str, bool]
QUICK = ["--tag=quick", "--device=cpu"]
HEAVY = """
import time, torch
end = time.process_time() + 3
while time.process_time() < end:
    pass
def activation(x):
    return torch.nn.functional.gelu(x, approximate="tanh")
"""
OWN_LIBRARY = "import torch, opbench\nfrom heavy import activation\n"
OF_TRANSFORMERS = """
import torch, opbench
from transformers import DistilBertModel
from transformers.activations import NewGELUActivation
activation = NewGELUActivation()
"""
RANKED = """
@opbench.benchmark(rows=[16, 512])
def gelu(rows):
    x = torch.randn(rows, 768)
    def inner():
        return 0.7978845608028654 * (x + 0.044715 * x * x * x)
    return {
        "library": lambda: activation(x),
        "by tanh": lambda: 0.5 * x * (1 + torch.tanh(inner())),
        "by sigmoid": lambda: x * torch.sigmoid(2 * inner()),
        "in double": lambda: activation(x.double()).float(),
    }
"""
COMPARED = """
@opbench.benchmark(rows=[1, 2, 4, 8, 16, 32, 64, 128, 256, 512])
def gelu(rows):
    x = torch.randn(rows, 768)
    return lambda: activation(x)
"""
SCRIPT = """
import time, torch
from torch.utils.benchmark import Timer
end = time.process_time() + 2
while time.process_time() < end:
    pass
for rows in range(1, {calls} + 1):
    x = torch.randn(4 * rows, 256)
    Timer("x.softmax(1)", globals={{"x": x}}, label="softmax").blocked_autorange()
"""
NIGHT = """
import torch, opbench, night_library
def declare(name, copies):
    def benchmark():
        x = torch.rand(256, 256)
        return lambda: getattr(x.clone().clone() if copies else x, name)()
    benchmark.__name__ = name
    opbench.benchmark(benchmark)
declare("exp", night_library.COPIES), declare("sin", night_library.COPIES), declare("cos", 0)
"""


@dataclass(frozen=True)
class Ran:
    wall_s: float
    rows: list[dict[str, Any]]

    def __str__(self) -> str:
        verdicts = Counter(row.get("verdict") or row.get("status") for row in self.rows)
        return f"{self.wall_s:.1f} s {dict(verdicts)}"


def opbench(*arguments: str, release: Path | None = None, lanes: int = 0) -> Ran:
    env = dict(os.environ) | ({"OPBENCH_TIMING__LANES": str(lanes)} if lanes else {})
    if release:
        env["PYTHONPATH"] = os.pathsep.join(str(release / part) for part in ("", "flows", "probe"))
    command = [sys.executable, "-m", "opbench", *arguments, "--format=json"]
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    return Ran(time.monotonic() - started, json.loads(done.stdout))


def beside_the_release(title: str, target: float, release: Path | None, *arguments: str) -> Check:
    now = opbench(*arguments)
    if not release:
        return f"{title}: {now}", True
    was = opbench(*arguments, release=release)
    ratio = now.wall_s / was.wall_s
    return f"{title}: {now}, against {was}: {ratio:.2f} (target {target:.2f})", ratio <= target


def quick(given: argparse.Namespace) -> Iterator[Check]:
    yield beside_the_release("quick", 1 / 2, given.release, "compare", "current", "current", *QUICK)


def short(given: argparse.Namespace) -> Iterator[Check]:
    """Each times its own suite. The cache keeps the build first, as on any later night."""
    for release in {None, given.release}:
        opbench("run", "--operators=abs", "--store=store", release=release)
    yield beside_the_release("short", 1.5, given.release, "run", "--device=cpu", "--store=store")


def library(given: argparse.Namespace) -> Iterator[Check]:
    """Its import keeps a core busy for 3 s."""
    yield from with_a_library(given.release, "a library of 3 s", OWN_LIBRARY, "current")


def transformers(given: argparse.Namespace) -> Iterator[Check]:
    if given.transformers:
        target = str(given.transformers)
        yield from with_a_library(given.release, "transformers", OF_TRANSFORMERS, target)


def with_a_library(release: Path | None, title: str, top: str, target: str) -> Iterator[Check]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "heavy.py").write_text(HEAVY)
        (ranked := Path(folder, "ranked.py")).write_text(top + RANKED)
        (compared := Path(folder, "compared.py")).write_text(top + COMPARED)
        rank = "rank", f"--suite={ranked}", f"--target={target}"
        yield beside_the_release(f"rank with {title}", 1 / 5, release, *rank)
        compare = "compare", target, target, f"--suite={compared}"
        yield beside_the_release(f"compare with {title}", 1 / 4, release, *compare)


def script(_: argparse.Namespace) -> Iterator[Check]:
    """The first run keeps the build, and is not counted."""
    with tempfile.TemporaryDirectory() as folder:
        walls_s = {}
        for number, calls in enumerate([1, 24, 48, 96]):
            (file := Path(folder, f"script{calls}.py")).write_text(SCRIPT.format(calls=calls))
            started = time.monotonic()
            subprocess.run([sys.executable, file], check=True)
            own_s, ran = (
                time.monotonic() - started,
                opbench("run", f"--suite={file}", "--store=store"),
            )
            walls_s[calls], ratio = ran.wall_s, ran.wall_s / own_s
            if number:
                said = f"a script with {calls} timer calls: {ran}, against its own {own_s:.1f} s"
                yield f"{said}: {ratio:.1f} times (target 3)", ratio <= 3
    early, late = (walls_s[48] - walls_s[24]) / 24, (walls_s[96] - walls_s[48]) / 48
    yield f"each further call: {early:.2f} s, and then {late:.2f} s", late < 1.5 * early


def night(given: argparse.Namespace) -> Iterator[Check]:
    """A second night of three cases, two of them slower, with and without explaining those."""

    def second_night(release: Path | None, budget_minutes: int) -> float:
        with tempfile.TemporaryDirectory() as folder:
            (suite := Path(folder, "night.py")).write_text(NIGHT)
            (config := Path(folder, "night.toml")).write_text(
                f"explain.budget_minutes = {budget_minutes}"
            )
            flags = f"--suite={suite}", f"--store={folder}/store", f"--config={config}"
            for copies in "0", "1  # The slowdown.":
                Path(folder, "night_library.py").write_text(f"COPIES = {copies}")
                ran = opbench("run", *flags, release=release)
        return ran.wall_s

    now, bare = second_night(None, 10), second_night(None, 0)
    said = f"explaining: {now - bare:.0f} s of {now:.0f}"
    if not given.release:
        yield said, True
        return
    was, was_bare = second_night(given.release, 10), second_night(given.release, 0)
    ratio = (now - bare) / (was - was_bare)
    said += f", against {was - was_bare:.0f} s of {was:.0f}"
    yield f"{said}: {ratio:.2f} (target 0.25)", ratio <= 0.25


def lanes(_: argparse.Namespace) -> Iterator[Check]:
    """In the order one, two, two, one, since the machine drifts."""
    runs = [opbench("run", *QUICK, "--store=store", lanes=number) for number in (1, 2, 2, 1)]
    walls_s = [run.wall_s for run in runs]
    gain = (walls_s[0] + walls_s[3]) / (walls_s[1] + walls_s[2])
    yield (
        f"two lanes: {gain:.2f} times the cases a second; {', '.join(map(str, runs))} (target 1.6)",
        gain >= 1.6,
    )
    a, b, c, d = ({row["case_id"]: row["median_us"] for row in run.rows} for run in runs)
    shift = statistics.median((b[key] * c[key] / a[key] / d[key]) ** 0.5 for key in a) - 1
    yield f"two lanes move the median stored time by {shift:+.1%} (target 3%)", abs(shift) <= 0.03


def main() -> int:
    every = quick, short, library, transformers, script, night, lanes
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "--release", "--transformers":
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--parts", nargs="+", choices=parts, default=[*parts])
    given, missed = parser.parse_args(), False
    for name in given.parts:
        for text, met in parts[name](given):
            print(text, "" if met else "MISSED", flush=True)
            missed |= not met
    return missed


if __name__ == "__main__":
    sys.exit(main())
