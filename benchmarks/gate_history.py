"""Gates each of a repository's commits against its parent, and says why any does not pass.

python benchmarks/gate_history.py REPOSITORY LAST COUNT -- FLAGS OF COMPARE

Run it with the Python of an environment that has opbench and the repository's dependencies. It
checks each commit out, so give it a clone of its own. Files that git does not track stay.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path


def gate(repository: Path, flags: list[str]) -> str:
    command = [sys.executable, "-P", "-m", "opbench", "compare", "HEAD~1", ".", "--format=json"]
    done = subprocess.run([*command, *flags], cwd=repository, capture_output=True, text=True)
    rows = json.loads(done.stdout or "[]")
    verdicts = Counter(row["verdict"] for row in rows)
    lines = [f"status {done.returncode}: " + ", ".join(f"{n} {v}" for v, n in verdicts.items())]
    for row in (row for row in rows if row["outcome"] in ("finding", "unchecked")):
        why = row["output_change"] or row["memory_change"] or row["reason"] or ""
        change = f"{row['ratio'] - 1:+.1%}" if row["ratio"] else ""
        lines.append(f"{row['case_name']} {row['direction']}: {row['verdict']} {change} {why}")
    if done.returncode and len(lines) == 1:
        lines += [line for line in done.stderr.splitlines() if not line.startswith("Wave")][-5:]
    return "\n    ".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("last")
    parser.add_argument("count", type=int)
    parser.add_argument("flags", nargs="*")
    given = parser.parse_args()
    git = ["git", "-C", str(given.repository)]
    listing = "log", "--first-parent", "--reverse", f"-{given.count}", "--format=%h %s", given.last
    for line in subprocess.check_output([*git, *listing], text=True).splitlines():
        subprocess.run([*git, "checkout", "--quiet", line.split()[0]], check=True)
        started = time.monotonic()
        said = gate(given.repository, given.flags)
        print(f"{line[:80]}\n  {time.monotonic() - started:.0f} s, {said}", flush=True)


if __name__ == "__main__":
    main()
