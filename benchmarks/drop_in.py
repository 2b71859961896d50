"""Runs each file of PyTorch's operator_benchmark on its own harness and on opbench's.

python benchmarks/drop_in.py PATH/TO/benchmarks/operator_benchmark/pt [--target PYTHON]

The aim is that as many files finish on opbench as on their own harness.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from opbench_probe.registering.registry import without_addresses

ONCE = ["--iterations=1", "--warmup-iterations=1"]


def run(command: list[str], scratch: str, **environment: str) -> tuple[bool, Counter[str], str]:
    """Whether it finished, the names of the cases that it timed, and its last words."""
    done = subprocess.run(
        [*command, *ONCE], cwd=scratch, env=os.environ | environment, capture_output=True, text=True
    )
    names = re.findall("^# Name: (.*)", without_addresses(done.stdout), re.MULTILINE)
    last_words = re.findall(r".*(?:Error|Exception).*", done.stderr) if done.returncode else []
    return done.returncode == 0, Counter(names), "".join(last_words[-1:])[:200]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", type=os.path.abspath, default=sys.executable)
    args = parser.parse_args()
    folder, totals = args.folder.absolute(), Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "benchmark_cpp_extension.py").touch()  # Only its JIT mode uses the real one.
        for file in sorted(folder.glob("*_test.py")):
            module = [args.target, "-m", f"{folder.name}.{file.stem}"]
            peer_ends, theirs, why = run(module, scratch, PYTHONPATH=str(folder.parent))
            script = [sys.executable, "-m", "opbench", "script", "--target", args.target, str(file)]
            we_end, ours, our_why = run(script, scratch)
            totals.update(files=1, peer_files=int(peer_ends), our_files=int(we_end))
            totals.update(peer_cases=theirs.total(), our_cases=ours.total())
            totals.update(only_peer_cases=(theirs - ours).total())
            if not (peer_ends and we_end and ours == theirs):
                print(
                    f"{file.name}\n  peer: {theirs.total()} {why}\n  ours: {ours.total()} {our_why}"
                )
                print("".join(f"  only the peer: {name}\n" for name in theirs - ours), end="")
    print(dict(totals))
    return totals["our_files"] < totals["peer_files"]


if __name__ == "__main__":
    sys.exit(main())
