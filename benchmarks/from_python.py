"""How fast `opbench.rank` answers in the caller's process, and how often it errs there.

python benchmarks/from_python.py [--parts speed verdicts scatter] [--copies N] [--planted N]

The rankings are spread over fresh processes, which run one after another. A planted variant makes
eleven calls where the reference makes ten.

The aims: four variants take at most half the time of `Timer.blocked_autorange`, the first call adds
at most 1.5 s, no copy is called faster or slower, 95% of the planted slowdowns are confirmed, and
90% of the intervals hold the median of all processes.
"""

import argparse
import functools
import itertools
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils.benchmark import Timer

import opbench

Call = Callable[[], Any]
OPERATORS: list[Callable[[torch.Tensor], Any]] = [
    torch.erf,
    torch.sign,
    F.silu,
    lambda x: x * x + x,
    lambda x: x.var(1),
    lambda x: x.argmax(0),
    lambda x: x.t().contiguous(),
    lambda x: x @ x,
    lambda x: F.normalize(x),
    lambda x: F.avg_pool2d(x[None], 2),
]
SIDES = 4, 16, 64, 128, 256
PROCESSES = 20
FIRST_CALL = """
import time, torch
x = torch.rand(128, 128)
variants = {"a": lambda: x * 2, "b": lambda: x + x, "c": lambda: x / 0.5, "d": lambda: x * 3 - x}
marks = [time.perf_counter()]
import opbench
for _ in range(2):
    str(opbench.rank(variants))
    marks.append(time.perf_counter())
print(2 * marks[1] - marks[0] - marks[2])
"""


def softmaxes(side: int) -> dict[str, Call]:
    x = torch.randn(side, side)
    return {
        "torch": lambda: x.softmax(1),
        "by hand": lambda: (e := (x - x.amax(1, True)).exp()) / e.sum(1, True),
        "by its log": lambda: x.log_softmax(1).exp(),
        "the same": lambda: F.softmax(x, 1),
    }


def seconds(call: Call) -> float:
    started_s = time.perf_counter()
    call()
    return time.perf_counter() - started_s


def by_timer(variants: dict[str, Call]) -> None:
    for call in variants.values():
        Timer("call()", globals={"call": call}).blocked_autorange()


def repeated(call: Call, times: int) -> Call:
    def calls() -> Any:
        for _ in range(times - 1):
            call()
        return call()

    return calls


def speed(_: argparse.Namespace) -> bool:
    opbench.rank(softmaxes(4))
    shares = []
    for side in 8, 64, 256, 512:
        ways = opbench.rank, by_timer
        runs = [[seconds(functools.partial(f, softmaxes(side))) for f in ways] for _ in range(7)]
        own_s, peer_s = map(statistics.median, zip(*runs, strict=True))
        shares.append(own_s / peer_s)
        print(f"four variants at {side}²: {own_s:.2f} s against {peer_s:.2f} s: {shares[-1]:.2f}")
    call, times = softmaxes(64)["torch"], [30, 10, *range(12, 110)]
    many = {f"variant {number}": repeated(call, n) for number, n in enumerate(times)}
    started_s, best = time.perf_counter(), opbench.rank(many).best
    own_s, peer_s = time.perf_counter() - started_s, seconds(lambda: by_timer(many))
    print(f"a hundred variants: {own_s:.1f} s against {peer_s:.1f} s, and {best} wins")
    with tempfile.TemporaryDirectory() as folder:  # An installer compiles the bytecode.
        env = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        command = sys.executable, "-c", FIRST_CALL
        extras_s = [float(subprocess.check_output(command, env=env)) for _ in range(4)][1:]
    print(f"the first call takes {(extra_s := statistics.median(extras_s)):.2f} s more (1.5 s)")
    return max(shares) <= 0.5 and extra_s <= 1.5 and best == "variant 1"


def verdicts_of(numbers: range, is_planted: bool) -> list[str]:
    cases, found = [*itertools.product(OPERATORS, SIDES)], []
    for operator, side in (cases[number % len(cases)] for number in numbers):
        call = functools.partial(operator, torch.rand(side, side))
        pair: list[Call] = [functools.partial(call), functools.partial(call)]
        if is_planted:
            pair = [repeated(call, 10), repeated(call, 11)]
        found.append(opbench.rank(dict(zip("ab", pair, strict=True))).rows.verdict[1])
    return found


def in_fresh_processes(function: Callable[..., Any], *arguments: Any) -> list[Any]:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return [*pool.map(function, *arguments)]


def verdicts(given: argparse.Namespace) -> bool:
    counts = []
    for total, is_planted in (given.copies, False), (given.planted, True):
        share = total // PROCESSES
        numbers = [range(n * share, (n + 1) * share) for n in range(PROCESSES)]
        found = in_fresh_processes(verdicts_of, numbers, [is_planted] * PROCESSES)
        counts.append(Counter(map(str, itertools.chain(*found))))
        print("planted 10%:" if is_planted else "copies:", dict(counts[-1]), flush=True)
    copies, planted = counts
    false = copies["faster"] + copies["slower"]
    return not false and planted["slower"] >= 0.95 * planted.total()


def intervals_of(_: int) -> list[tuple[float, float, float]]:
    tables = (opbench.rank(softmaxes(side)).rows[1:3] for side in SIDES)
    rows = (row for table in tables for row in table.to_dict("records"))
    return [(row["ratio_low"], row["ratio"], row["ratio_high"]) for row in rows]


def scatter(_: argparse.Namespace) -> bool:
    """Variants that do other work differ from process to process, which copies cannot show."""
    by_pair = [*zip(*in_fresh_processes(intervals_of, range(PROCESSES)), strict=True)]
    spreads, held = [], 0
    for own in by_pair:
        usual = statistics.median(ratio for _, ratio, _ in own)
        spreads.append(statistics.stdev(math.log(ratio) for _, ratio, _ in own))
        held += sum(low <= usual <= high for low, _, high in own)
    share = held / (PROCESSES * len(by_pair))
    print(f"a ratio's scatter: {statistics.median(spreads):.1%}, and at most {max(spreads):.1%}")
    print(f"{share:.1%} of the intervals hold the median of all processes (95%)")
    return share >= 0.9


def main() -> int:
    parts = {part.__name__: part for part in (speed, verdicts, scatter)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=[*parts])
    parser.add_argument("--copies", type=int, default=2000)
    parser.add_argument("--planted", type=int, default=400)
    given = parser.parse_args()
    are_met = [parts[name](given) for name in given.parts]
    return not all(are_met)


if __name__ == "__main__":
    sys.exit(main())
