"""A direct `opbench run` of one operator, beside the same run through a temporary Prefect server.

python benchmarks/local_run.py [PYTHON]

PYTHON is that of another installation of opbench, whose plain `opbench run` is then the yardstick.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TURNS = 5
TARGET_RATIO = 0.5


def time_run(python: str, *flags: str) -> float:
    command = [python, "-m", "opbench", "run", "--operators=abs", *flags]
    with tempfile.TemporaryDirectory() as folder:  # A new store, and no Prefect profile.
        env = os.environ | {"PREFECT_HOME": folder, "PREFECT_API_URL": ""}
        started = time.monotonic()
        subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
        return time.monotonic() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", nargs="?", type=Path)
    other = parser.parse_args().python
    yardstick = [str(other.absolute())] if other else [sys.executable, "--prefect"]
    turns = [(time_run(sys.executable), time_run(*yardstick)) for _ in range(TURNS)]
    for direct_s, yardstick_s in turns:
        print(f"direct {direct_s:.1f} s, yardstick {yardstick_s:.1f} s")
    ratio = statistics.median(direct_s / yardstick_s for direct_s, yardstick_s in turns)
    print(f"median ratio {ratio:.2f} (target {TARGET_RATIO})")
    return 0 if ratio < TARGET_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
