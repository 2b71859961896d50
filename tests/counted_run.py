"""`opbench run` in a process of its own, which counts what it does."""

import json
import subprocess
import sys

from opbench._cli import main
from opbench_tasks.measure.processes import Launched
from opbench_tasks.store.store import Store
from opbench_tasks.track.ledger import Ledger


def counted_run(folder, *flags):
    """Returns the rows that it prints, and the counts."""
    command = [sys.executable, "-P", __file__, "run", "--format=json", *flags]
    rows, counts = subprocess.check_output(command, cwd=folder, text=True).rsplit("\n", 1)
    return json.loads(rows), json.loads(counts)


def _count(counts, name, owner, method):
    original, counts[name] = getattr(owner, method), 0

    def counting(*arguments):
        counts[name] += 1
        return original(*arguments)

    setattr(owner, method, counting)


if __name__ == "__main__":
    counts = {}
    _count(counts, "interpreters", Launched, "__init__")
    _count(counts, "plans", Store, "write_plan")
    _count(counts, "reports", Ledger, "take_in")  # Whatever builds a report takes its run in.
    try:
        main()
    finally:
        print(json.dumps(counts | {"prefect": "prefect" in sys.modules}), end="")
