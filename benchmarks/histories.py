"""Runs the property test of tracks on many more random histories than CI does.

python benchmarks/histories.py [HISTORIES]
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PER_PROCESS = 500
TEST = Path(__file__).parents[1] / "tests/tasks/track/test_histories.py"


def passes(number: int) -> bool:
    flags = f"--histories={PER_PROCESS}", f"--history-seed={number + 1}", "--show-capture=no"
    done = subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=short", TEST, *flags])
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histories", nargs="?", type=int, default=10_000)
    batches, started = -(-parser.parse_args().histories // PER_PROCESS), time.monotonic()
    with ThreadPoolExecutor((os.cpu_count() or 1) + 1) as threads:  # They also wait for files.
        passed = sum(threads.map(passes, range(batches)))
    minutes = (time.monotonic() - started) / 60
    print(f"{passed} of {batches} batches of {PER_PROCESS} histories passed, in {minutes:.0f} min")
    return int(passed < batches)


if __name__ == "__main__":
    sys.exit(main())
