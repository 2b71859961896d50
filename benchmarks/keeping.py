"""What knowing and keeping a build adds to a run, with opbench's own torch and a small library.

python benchmarks/keeping.py [--bias]

With --bias, it compares the CPU cases of `quick` between that torch and its kept copy.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

from opbench_probe.messages.describing import DigestTorch
from opbench_probe.surveying.contents import digests_of
from opbench_tasks.base.cases import Selection
from opbench_tasks.base.verdicts import CHANGED
from opbench_tasks.compare.rules import Rules
from opbench_tasks.gate.two_targets import compare_targets
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.targets.cache import Cache
from opbench_tasks.targets.keeping import keep_copy, with_copy
from opbench_tasks.targets.opening import open_target

SUITE = "import operator_benchmark, lib\noperator_benchmark.generate_pt_test([], int)"
TURNS = 5
TARGETS_S = {"a first run": 10, "a later run": 1, "a later run, after an edit": 1}


def time_once(folder: Path) -> dict[str, float]:
    """Time a shard's steps. Digesting torch alone is what any way of knowing a build must do."""
    cache = Cache(str(folder / "cache"))
    with open_target(Target(), cache, Timing(), files=[str(folder / "suite.py")]) as opened:
        opened.wave.probe()
        times = [time.monotonic()]
        roots = opened.code.roots
        times.append(time.monotonic())
        keep_copy(opened)
        for root in roots:
            digests_of(root.path, root.files, str(cache.digests), root.installed)
        times.append(time.monotonic())
        opened.ask(DigestTorch())
        times.append(time.monotonic())
    spans = (end - start for start, end in pairwise(times))
    return dict(zip(("knowing", "keeping", "digesting torch alone"), spans, strict=True))


def time_three_runs() -> list[dict[str, float]]:
    with tempfile.TemporaryDirectory() as name:
        folder, runs = Path(name), []
        (folder / "suite.py").write_text(SUITE)
        for source in "first = 1", "first = 1", "edited = 1":
            (folder / "lib.py").write_text(source)
            runs.append(time_once(folder))
        return runs


def compare_with_its_copy() -> int:
    with tempfile.TemporaryDirectory() as folder:
        with open_target(Target(), cache := Cache(folder), Timing()) as opened:
            keep_copy(opened)
            copy = with_copy(opened).as_target()
        cases = Selection("quick", devices=("cpu",))
        rows = compare_targets(copy, Target(), cases, Timing(), Rules(), cache).rows
    verdicts = Counter(str(row.verdict) for row in rows)
    mean = statistics.geometric_mean(row.ratio for row in rows if row.ratio)
    print(f"{dict(verdicts)}; in place over the copy: {mean - 1:+.2%} on average")
    return int(any(verdict in verdicts for verdict in CHANGED))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bias", action="store_true")
    if parser.parse_args().bias:
        return compare_with_its_copy()
    turns, missed = [time_three_runs() for _ in range(TURNS)], False
    for (name, target_s), runs in zip(TARGETS_S.items(), zip(*turns, strict=True), strict=True):
        medians = {step: statistics.median(run[step] for run in runs) for step in runs[0]}
        added_s = medians["knowing"] + medians["keeping"] - medians["digesting torch alone"]
        steps = ", ".join(f"{step} {time_s:.2f} s" for step, time_s in medians.items())
        print(f"{name}: adds {added_s:.2f} s (target {target_s}); {steps}")
        missed |= added_s > target_s
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
