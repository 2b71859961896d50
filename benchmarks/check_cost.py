"""What the check of outputs costs where all agrees, and whether two torches pass it.

python benchmarks/check_cost.py OTHER [--parts quick rank short]

OTHER is an environment with another release of torch. A share is that of the lanes' time, which
leaves out the start and the planning. On `short`, a change counts only from 50%, so nearly every
case ends with the wave that checks it, and the share is the largest that it can be.

The aim is a share of at most 20%, with no output called wrong.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from opbench_tasks.base.cases import Selection
from opbench_tasks.compare.ranking import rank_variants
from opbench_tasks.compare.rules import Rules
from opbench_tasks.gate.two_targets import compare_targets
from opbench_tasks.measure import inspecting
from opbench_tasks.measure.lane import Lane
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.targets.cache import Cache

VARIANTS = """
import opbench, torch, torch.nn.functional as F

@opbench.benchmark(M=[64, 1024], dtype=[torch.float32, torch.bfloat16])
def rms_norm(M, dtype):
    x = torch.randn(M, 1024, dtype=dtype, requires_grad=True)
    w = torch.randn(1024, dtype=dtype, requires_grad=True)
    def plain():
        h = x.float()
        return w * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(dtype)
    return {"plain": plain, "torch": lambda: F.rms_norm(x, [1024], w, 1e-6)}
"""
spent_s: dict[str, list[float]] = {"check": [], "all": []}


def counted(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        started_s = time.monotonic()
        try:
            return function(*arguments)
        finally:
            spent_s[name].append(time.monotonic() - started_s)

    return call


def rows_of(part: str, other: str, folder: Path) -> list[Any]:
    cache = Cache(str(folder / "cache"))
    if part == "rank":
        (file := folder / "variants.py").write_text(VARIANTS)
        rows = rank_variants(
            Target(), Selection("short", suite=(str(file),)), Timing(), Rules(), cache
        ).rows
        return [row for row in rows if row.variant != row.reference]
    candidate = Target("other", python=other) if part == "short" else Target()
    rules = Rules(threshold_percent=50, max_waves=3) if part == "short" else Rules()
    selection = Selection(part, devices=("cpu",))
    return compare_targets(Target(), candidate, selection, Timing(), rules, cache).rows


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other")
    parser.add_argument("--parts", nargs="+", default=["quick", "rank", "short"])
    given, missed = parser.parse_args(), False
    for name in "check_build", "check_variant":
        setattr(inspecting, name, counted(getattr(inspecting, name), "check"))
    Lane.measure = counted(Lane.measure, "all")  # type: ignore[method-assign]
    for part in given.parts:
        spent_s.update(check=[], all=[])
        with tempfile.TemporaryDirectory() as folder:
            rows = rows_of(part, given.other, Path(folder))
        check_s, all_s = (sum(spent_s[name]) for name in ("check", "all"))
        checks = Counter(str(row.output_check) for row in rows)
        print(
            f"{part}: {check_s:.1f} s of {all_s:.0f} s, {check_s / all_s:.1%} (20%); {dict(checks)}"
        )
        for row in (row for row in rows if row.output_check not in ("same", None)):
            gap = getattr(row, "output_gap", None)
            words = row.output_change or (gap and gap.words) or ""
            print(f"  {row.case_name} {row.direction}: {row.output_check}: {words}", flush=True)
        missed |= check_s > 0.2 * all_s or "differs" in checks
    return missed


if __name__ == "__main__":
    sys.exit(main())
