"""How often `opbench bisect` finds a planted 10% step among 16 builds, and `explain` a copy.

python -m benchmarks.causes [--trials 20]

The builds are the versions of a package on an index in a folder, each in an environment of its own.
From the planted version on, its function calls an operator 11 times for the earlier ones' 10.
"""

import argparse
import json
import os
import random
import site
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from infra.package_index import Index

BUILDS = 16
OPERATORS = ["abs", "exp", "sigmoid", "tril", "sum"]
PACKAGE = """
import os
BAD = {version} >= int(os.environ["FIRST_BAD"])
def repeated(op, x):
    for _ in range(10 + BAD):
        op(x)
def copied(op, x):
    return op(x.clone() if BAD else x)
"""
SUITE = f"""
import torch, planted, operator_benchmark as op_bench
class Planted(op_bench.TorchBenchmarkBase):
    def init(self, how, op, n):
        self.how, self.op = getattr(planted, how), getattr(torch, op)
        self.inputs = {{"x": torch.rand(n, n)}}
    def forward(self, x):
        return self.how(self.op, x)
grid = dict(how=["repeated", "copied"], op={OPERATORS}, n=[8, 64, 256, 512], tags=["short"])
op_bench.generate_pt_test(op_bench.cross_product_configs(**grid), Planted)
"""


def opbench(folder: Path, first_bad: int, *arguments: str) -> tuple[list[dict[str, Any]], str]:
    env = os.environ | {"FIRST_BAD": str(first_bad), "XDG_CACHE_HOME": str(folder)}
    env["PIP_INDEX_URL"] = (folder / "index").as_uri()
    command = [sys.executable, "-m", "opbench", *arguments, "--suite=suite.py", "--format=json"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout), done.stderr


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    trials, draw = parser.parse_args().trials, random.Random(0)
    right, took_s, comparisons = 0, [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        index, torch = Index(folder / "index"), {"torch.pth": site.getsitepackages()[0]}
        for version in map(str, range(1, BUILDS + 1)):
            index.add("planted", version, PACKAGE.format(version=version), files=torch)
        (folder / "suite.py").write_text(SUITE)
        case = "--case=Planted_howcopied_opexp_n512"
        [row], _ = opbench(folder, 2, "explain", "planted==1", "planted==2", case)
        named = row["differences"][0].startswith("An extra copy")
        print(f"{row['ratio']:.2f}", *row["differences"], row["growth"], sep="\n", flush=True)

        for trial in range(trials):
            first_bad, started = draw.randint(2, BUILDS), time.monotonic()
            name = f"op{OPERATORS[trial % len(OPERATORS)]}_n{[8, 64, 256, 512][trial % 4]}"
            flags = f"--case=Planted_howrepeated_{name}", f"--versions=1..{BUILDS}"
            rows, log = opbench(folder, first_bad, "bisect", *flags, "--package=planted")
            found = [row["first_bad"] or row["verdict"] for row in rows]
            right += found == [f"planted=={first_bad}"]
            took_s.append(time.monotonic() - started)
            comparisons.append(log.count(" against "))
            print(name, first_bad, found, comparisons[-1], f"{took_s[-1]:.0f} s", flush=True)
    print(f"right in {right} of {trials}; the extra copy is {'' if named else 'NOT '}named")
    print(
        f"median: {statistics.median(comparisons)} comparisons, {statistics.median(took_s):.0f} s"
    )
    return right < 0.95 * trials or not named


if __name__ == "__main__":
    sys.exit(main())
