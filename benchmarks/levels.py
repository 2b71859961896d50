"""Simulates a year of nights, and checks the levels' intervals and what the summaries name."""

import contextlib
import io
import sys
import tempfile
from pathlib import Path
from typing import Any

from tests.tasks.trends import year as simulation

KINDS = ["steady", "stepping", "reverting", "creeping", "creeping and stepping", "growing"]
EACH, NIGHTS, THREE_MONTHS, LEAST_COVERED = 10, 365, 92, 0.93


def main() -> int:
    kind_of_year: Any = simulation.Year  # Tests have no annotations.
    with tempfile.TemporaryDirectory() as folder:
        year = kind_of_year(Path(folder), KINDS, EACH)
        with contextlib.redirect_stderr(io.StringIO()):  # Of each wave's progress.
            year.live(NIGHTS)
        levels = year.coverage()
    missed = levels.covers.mean() < LEAST_COVERED
    print(f"{len(levels)} intervals, of which {levels.covers.mean():.1%} cover the truth")
    for kind in KINDS:
        names = [f"{kind}:{number}" for number in range(EACH)]
        own = levels[levels.case_id.isin(names)]
        last = own[own.run_id == own.run_id.max()]
        width = (last.level_high / last.level).median() - 1
        nights = [min(year.named.get(n, NIGHTS), year.alerted.get(n, NIGHTS)) for n in names]
        in_time, creeps = (
            sum(night <= THREE_MONTHS for night in nights),
            "creep" in kind or "grow" in kind,
        )
        named = sum(name in year.named for name in names)
        missed |= in_time < EACH if creeps else named > 0
        print(f"{kind}: {own.covers.mean():.1%} covered, ±{width:.1%} at the end")
        print(f"  {named} of {EACH} named as creeping")
        if creeps:
            print(f"  {in_time} named or alerted within three months; the nights: {sorted(nights)}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
