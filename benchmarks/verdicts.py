"""False alarms, power, coverage and wall time of `opbench compare`, on real operators.

python benchmarks/verdicts.py ENV_A ENV_B PEER [--keep FOLDER] [--share FRACTION]

ENV_A and ENV_B are two installations of one torch. PEER is PyTorch's benchmarks/operator_benchmark.
With --keep, the runs that the folder already holds are not made again. With --share, the runs
that have no target for their wall time get only that share of their unchanged cases.

The aims: no false alarm; at most 2% of the unchanged cases inconclusive on a quiet machine; 99%,
95% and 80% of the planted slowdowns of 10%, 5% and 3% confirmed; 93% of the intervals covering the
truth; and at most 1/30 of the peer's wall time.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.keeping import keep_copy
from opbench_tasks.targets.opening import open_target

SUITE = Path(__file__).with_name("_operators.py").absolute()
NEIGHBOUR = "import numpy\na = numpy.ones(1 << 23)\nwhile True: a += 1; sum(range(100_000))"
Row = dict[str, Any]


@dataclass(frozen=True)
class Run:
    name: str
    sizes: int  # Twenty cases each.
    largest: int  # 256 rows keep a call under 1 ms; 900 take it to about 10 ms.
    planted: int  # Cases of 5%, and as many of 10%.
    baseline: str = "another installation"
    fine: int = 0  # Cases of 3%, which are judged at a threshold of 2%.
    threads: int = 1
    busy: bool = False
    wall_target: float | None = None


RUNS = [
    Run("1,040 cases", 50, 256, 20, wall_target=1 / 30),
    Run("two installations", 70, 256, 30),
    Run("up to 10 ms", 5, 900, 10),
    Run("two threads", 5, 900, 0, baseline="the same", threads=2),
    Run("kept copy", 25, 256, 0, baseline="a kept copy"),
    Run("busy", 20, 256, 0, baseline="the same", busy=True),
    Run("one installation", 75, 256, 40, baseline="the same", fine=40),
]


def suite_env(run: Run, seed: int) -> dict[str, str]:
    sizes = np.geomspace(1, run.largest, run.sizes).round().astype(int)
    counts = {"PLANTED": str(run.planted), "FINE": str(run.fine)}
    return {"SIZES": " ".join(map(str, sizes)), "SEED": str(seed), **counts}


def kept_copy(python: Path, scratch: Path) -> Path:
    cache = Cache(str(scratch / "cache"))
    with open_target(Target(python=str(python)), cache, Timing()) as opened:
        keep_copy(opened)
        with cache.copy(opened.code.copy_key) as folder:
            return folder


def compare(run: Run, seed: int, one: Path, two: Path, scratch: Path) -> dict[str, Any]:
    other = {"the same": one, "another installation": two}.get(run.baseline)
    baseline, candidate = (one, other or kept_copy(one, scratch))[:: 1 if seed % 2 else -1]
    config = scratch / "verdicts.toml"
    config.write_text(
        f"timing.threads = {run.threads}\n"
        "compare.thresholds = {'*_fineTrue_*' = 2}\n"
        f"targets.baseline.python = {json.dumps(str(baseline))}\n"
        f"targets.candidate = {{python = {json.dumps(str(candidate))}, env = {{PLANT = '1'}}}}\n"
    )
    command = [sys.executable, "-m", "opbench", "compare", "baseline", "candidate"]
    command += [f"--suite={SUITE}", f"--config={config}", "--format=json", "--fail-on=none"]
    with ExitStack() as stack:
        if run.busy:  # It streams through 64 MB, on whichever core the system gives it.
            neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-c", NEIGHBOUR]))
            stack.callback(neighbour.kill)
        started = time.monotonic()
        output = subprocess.check_output(command, env=os.environ | suite_env(run, seed))
        return {"wall_s": time.monotonic() - started, "rows": json.loads(output)}


def run_peer(peer: Path, one: Path, two: Path, scratch: Path) -> dict[str, Any]:
    """The peer, once on each build, on one size of every operator and a few planted cases."""
    (scratch / "benchmark_cpp_extension.py").touch()  # Only its JIT mode uses the real one.
    program = f"import benchmark_runner as r, runpy\nrunpy.run_path({str(SUITE)!r})\nr.main()"
    env = os.environ | {"SIZES": "6 32", "SEED": "1", "PLANTED": "2", "FINE": "0"}
    env["PYTHONPATH"] = str(scratch)
    sample = ["--operators", "sub,div,maximum,sqrt,gelu,mean,layer_norm,linear,stack"]
    times, started = [], time.monotonic()
    for python, plant in (one, {}), (two, {"PLANT": "1"}):
        command = [str(python / "bin/python"), "-c", program, *sample]
        output = subprocess.check_output(command, cwd=peer, env=env | plant, text=True)
        found = re.findall(r"# Name: (\S+).*?Execution Time \(us\) : ([\d.]+)", output, re.DOTALL)
        times.append({name: float(time_us) for name, time_us in found})
    rows = [{"case_name": name, "ratio": times[1][name] / times[0][name]} for name in times[0]]
    return {"wall_s": time.monotonic() - started, "rows": rows}


def truth(row: Row) -> float:
    if "_fineTrue" in row["case_name"]:
        return 34 / 33
    extra = re.search(r"_extra(\d)", row["case_name"])
    return 1 + int(extra[1]) / 20 if extra else 1


def share(rows: list[Row], verdict: str) -> float:
    return sum(row["verdict"] == verdict for row in rows) / len(rows)


def coverage(rows: list[Row]) -> float:
    rows = [row for row in rows if row["ratio_low"]]
    return sum(row["ratio_low"] <= truth(row) <= row["ratio_high"] for row in rows) / len(rows)


def report(done: dict[str, dict[str, Any]]) -> bool:
    peer = done["peer"]
    peer_s = peer["wall_s"] / len(peer["rows"])
    off = [abs(row["ratio"] - 1) for row in peer["rows"] if truth(row) == 1]
    print(f"peer: {peer_s:.2f} s a case for both builds; of {len(off)} unchanged cases,", end=" ")
    print(f"{sum(x > 0.03 for x in off)} differ by over 3%, the median by {np.median(off):.1%}")
    checks = []
    for run in RUNS:
        rows, wall_s = done[run.name]["rows"], done[run.name]["wall_s"]
        times = [row["baseline_us"] for row in rows if row["baseline_us"]]
        print(f"{run.name}: {wall_s:.0f} s, {min(times):.1f} to {max(times):,.0f} µs,", end=" ")
        print(f"coverage {coverage(rows):.1%}")
        for ratio in sorted(set(map(truth, rows))):
            print(f"  {ratio:.2f}", dict(Counter(r["verdict"] for r in rows if truth(r) == ratio)))
        if run.wall_target:
            ratio = wall_s / (peer_s * len(rows))
            checks.append((f"wall time, {run.name}: 1/{1 / ratio:.1f}", ratio <= run.wall_target))

    every = [row for run in RUNS for row in done[run.name]["rows"]]
    quiet = [row for run in RUNS if not run.busy for row in done[run.name]["rows"]]
    unchanged = [row for row in every if truth(row) == 1]
    alarms = sum(row["verdict"] not in ("same", "inconclusive") for row in unchanged)
    unclear = share([row for row in quiet if truth(row) == 1], "inconclusive")
    checks.append((f"false alarms: {alarms} of {len(unchanged)}", alarms == 0))
    checks.append((f"inconclusive when quiet: {unclear:.1%}", unclear <= 0.02))
    for ratio, target in (1.1, 0.99), (1.05, 0.95), (34 / 33, 0.8):
        planted = [row for row in every if truth(row) == ratio]
        found = share(planted, "slower")
        checks.append((f"confirmed at {ratio:.2f}: {found:.1%} of {len(planted)}", found >= target))
    checks.append((f"coverage: {coverage(every):.1%}", coverage(every) >= 0.93))
    for text, met in checks:
        print(text, "" if met else "MISSED")
    return all(met for _, met in checks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("env_a", "env_b", "peer", "--keep"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--share", type=float, default=1)
    given = parser.parse_args()
    runs = [r if r.wall_target else replace(r, sizes=round(r.sizes * given.share)) for r in RUNS]
    done = {}
    with tempfile.TemporaryDirectory() as temporary:
        scratch = given.keep or Path(temporary)
        scratch.mkdir(exist_ok=True)
        places = given.env_a, given.env_b, scratch
        for seed, run in enumerate([runs[0], None, *runs[1:]], 1):
            file = scratch / f"{run.name if run else 'peer'}.json"
            if not file.exists():
                made = compare(run, seed, *places) if run else run_peer(given.peer, *places)
                file.write_text(json.dumps(made))
            done[file.stem] = json.loads(file.read_text())
    return 0 if report(done) else 1


if __name__ == "__main__":
    sys.exit(main())
