"""The time reported for operators of about 1 µs, over that of a bare loop on the same `forward`.

The bare loops run in as many fresh processes as there are probes, on the same core, in turn with
the measurements, so that both sides meet the same machine.

The aim is a ratio between 0.9 and 1.1.
"""

import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from opbench_tasks.base.cases import Selection
from opbench_tasks.discovery.discover import discover
from opbench_tasks.measure.spread import median_and_spread
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave

TURNS = 30
TOLERANCE = 0.1
SUITE = """
import os, sys, time, statistics, torch, operator_benchmark as op_bench

class Tiny(op_bench.TorchBenchmarkBase):
    def init(self):
        self.inputs = {"a": torch.rand(1), "b": torch.rand(1)}

class add(Tiny):
    def forward(self, a, b):
        return torch.add(a, b)

class add_(Tiny):  # Its input is restored before each call.
    def forward(self, a, b):
        return a.add_(b)

for benchmark in add, add_:
    op_bench.generate_pt_test(op_bench.cross_product_configs(tags=["short"]), benchmark)

if __name__ == "__main__":
    torch.set_num_threads(1)
    if sys.argv[1:]:
        os.sched_setaffinity(0, map(int, sys.argv[1:]))
    for line in sys.stdin:
        benchmark = globals()[line.strip()]()
        benchmark.init()
        a, b = benchmark.inputs.values()
        forward, times = benchmark.forward, []
        for _ in range(10):
            start = time.perf_counter()
            for _ in range(1000):
                forward(a, b)
            times.append((time.perf_counter() - start) * 1e3)
        print(statistics.median(times), flush=True)
"""


def bare_us(loop: "subprocess.Popen[str]", op: str) -> float:
    assert loop.stdin and loop.stdout
    print(op, file=loop.stdin, flush=True)
    return float(loop.stdout.readline())


def main() -> int:
    timing, worst = Timing(), 0.0
    with ExitStack() as stack:
        file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "tiny.py")
        file.write_text(SUITE)
        with open_wave([Target()], timing) as planning:
            cases = discover(planning, Selection(suite=(str(file),))).cases
        wave = stack.enter_context(open_wave([Target()], timing))
        command, pipe = [sys.executable, str(file), *map(str, wave.lane.cores)], subprocess.PIPE
        loops = [
            stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
            for _ in range(timing.processes)
        ]
        for case in cases:
            turns = []
            for _ in range(TURNS):
                bare = statistics.median(bare_us(loop, case.op) for loop in loops)
                reported = median_and_spread(wave.measure(case)[0].samples_us or [])["median_us"]
                assert reported
                turns.append((reported, bare, reported / bare))
            reported, bare, ratio = map(statistics.median, zip(*turns, strict=True))
            print(f"{case.op}: reported {reported:.3f} µs, bare {bare:.3f} µs, ratio {ratio:.3f}")
            worst = max(worst, abs(ratio - 1))
    return 0 if worst <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
