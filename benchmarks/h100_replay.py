"""Replays times that were recorded on an H100 through the real trials.

python benchmarks/h100_replay.py FOLDER [--turns N]

FOLDER has scatter.jsonl and short.jsonl. A row's `blocks` is [process][build][block] of (kernel µs,
launch µs). Each turn deals a file's processes to the sides anew. When a case's recorded builds are
used up, further ones are drawn from its own scatter, and further processes from the card's.
"""

import argparse
import contextlib
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import CHANGED, DECIDED, Status, Verdict
from opbench_tasks.compare import settle
from opbench_tasks.compare.groups import moved_together
from opbench_tasks.compare.metrics import Metric, result_for
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.dealing import Timed
from opbench_tasks.measure.job import Job
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing

Factors = Callable[[Case], tuple[float, float]]  # The candidate's: of the kernel, of the launch.
Row = dict[str, Any]
PROCESSES = 4  # Two a side.
# What a process adds: to a kernel, to a launch, and to all its launches alike.
BY_PROCESS, TO_ALL_LAUNCHES = np.array([0.001, 0.013]), 0.009
PLANTED_IN_EVERY = 10
WAITING = "5% in a call that synchronises"


class Card:
    """A wave on the recorded card."""

    def __init__(self, rows: dict[str, Row], factors: Factors, draw: np.random.Generator) -> None:
        self._rows, self._factors, self._draw = rows, factors, draw
        self._dealt = draw.permutation(len(next(iter(rows.values()))["blocks"]))[:PROCESSES]
        self.generations, self._waves = 1, 0
        self._common = np.zeros(PROCESSES)
        self._offsets: dict[str, Any] = {}  # By case, in this generation.
        self._builds = Counter[str]()

    @property
    def id(self) -> str:
        return f"{self.generations}.{self._waves}"

    def renew(self, interpreters: bool, on_devices: bool = False) -> None:
        self._waves += 1
        if interpreters:
            self.generations += 1
            self._common, self._offsets = self._draw.normal(0, TO_ALL_LAUNCHES, PROCESSES), {}

    def has_probes_for(self, job: Job) -> bool:
        return True

    def measure_each(
        self, jobs: Sequence[Job], is_wanted: Callable[[Job], bool] = lambda _: True
    ) -> Iterator[Timed]:
        for job in filter(is_wanted, jobs):
            times_us = np.exp(self._next_build(job.case.case_id))
            times_us[: PROCESSES // 2] *= self._factors(job.case)
            timer = self._rows[job.case.case_id]["timer"]
            yield Timed(job, [_measurement(own, timer) for own in np.split(times_us, 2)], 0)

    def _next_build(self, key: str) -> Any:
        """Return log times by process, block and metric."""
        logs, build = self._rows[key]["logs"], self._builds[key]
        self._builds[key] += 1
        if self.generations == 1 and build < logs.shape[1]:
            return logs[self._dealt, build]
        levels = np.median(logs, axis=2)
        centre, scatter = levels.mean(axis=(0, 1)), levels.std(axis=(0, 1), ddof=1)
        if key not in self._offsets:
            if self.generations == 1:  # The share of the recorded difference that is the process's.
                share = np.minimum(
                    1, np.array([0.001, 0.016]) ** 2 / np.maximum(scatter, 1e-9) ** 2
                )
                self._offsets[key] = share * (levels[self._dealt].mean(axis=1) - centre)
            else:
                self._offsets[key] = self._draw.normal(0, BY_PROCESS, (PROCESSES, 2))
                self._offsets[key][:, 1] += self._common
        own = np.sqrt(np.maximum(scatter**2 - BY_PROCESS**2, scatter**2 / 4))
        new = centre + self._offsets[key] + own * self._draw.normal(0, 1, (PROCESSES, 2))
        chosen = self._draw.integers(0, len(logs), PROCESSES)
        return logs[chosen, 0] - levels[chosen, 0][:, None] + new[:, None]


def _measurement(times_us: Any, timer: str) -> Measurement:
    kernels, launches = (
        None if np.isnan(own).any() else own.tolist() for own in times_us.T.swapaxes(1, 2)
    )
    return Measurement(Status.OK, samples_us=kernels or launches, launches_us=launches, timer=timer)


def read(file: Path) -> dict[str, Row]:
    rows = [row for row in map(json.loads, file.read_text().splitlines()) if "error" not in row]
    for row in rows:
        # A kernel that was timed as a difference may read as nothing, as it does for opbench.
        row["logs"] = np.log(np.maximum(np.array(row["blocks"], dtype=float)[..., :2], 0.01))
    return {str(number): row for number, row in enumerate(rows)}


def compared(
    rows: dict[str, Row], factors: Factors, rules: Rules, draw: np.random.Generator
) -> tuple[list[Trial], Card]:
    cases = [
        Case(key, row["case_name"], row["op"], "cuda", row["direction"], "", {}, "", key)
        for key, row in rows.items()
    ]
    trials, card = [Trial(case, rules, len(cases)) for case in cases], Card(rows, factors, draw)
    with mock.patch.object(settle, "open_wave", lambda *_: contextlib.nullcontext(card)):
        settle.settle(trials, [Target()] * 2, Timing(), rules, shown=False)
    return trials, card


def one_turn(rows: dict[str, Row], draw: np.random.Generator, tally: Counter[str]) -> None:
    def count(name: str, outcomes: list[bool]) -> None:
        tally.update({name: sum(outcomes), f"{name}, of": len(outcomes)})

    def verdicts(trials: list[Trial], metric: Metric) -> list[Verdict]:
        found = (result_for(metric, trial.result.metrics) for trial in trials)
        return [result.verdict for result in found if result]

    trials, card = compared(rows, lambda _: (1, 1), Rules(), draw)
    count("false verdicts", [trial.result.verdict in CHANGED for trial in trials])
    count("inconclusive", [trial.result.verdict not in DECIDED for trial in trials])
    tally.update({"waves": sum(t.result.waves for t in trials), "waves, of": len(trials)})
    tally.update({"generations": card.generations, "generations, of": 1})
    first = Card(rows, lambda _: (1, 1), draw)
    fresh = [Trial(trial.case, Rules(), len(trials)) for trial in trials]
    for trial, timed in zip(fresh, first.measure_each([t.next_job() for t in fresh]), strict=True):
        trial.add(first.id, *timed.measurements)
    count(
        "kernels decided by the first pass", [v in DECIDED for v in verdicts(fresh, Metric.KERNEL)]
    )

    chosen = {key for key in rows if draw.integers(PLANTED_IN_EVERY) == 0}
    for name, factors, metric, rules in (
        ("5% in a kernel", (1.05, 1), Metric.KERNEL, Rules()),
        ("2% in a kernel, at a threshold of 1%", (1.02, 1), Metric.KERNEL, Rules(1)),
        ("20% in a launch", (1, 1.2), Metric.LAUNCH, Rules()),
    ):
        planted = dict.fromkeys(chosen, factors)
        trials, _ = compared(rows, lambda case: planted.get(case.case_id, (1, 1)), rules, draw)  # noqa: B023
        own = [trial for trial in trials if trial.case.case_id in chosen]
        waiting = [t for t in own if rows[t.case.case_id]["timer"] == "synchronize"]
        own = [trial for trial in own if trial not in waiting]
        count(name, [verdict == Verdict.SLOWER for verdict in verdicts(own, metric)])
        if factors == (1.05, 1):
            count(WAITING, [verdict == Verdict.SLOWER for verdict in verdicts(waiting, metric)])
        others = (trial for trial in trials if trial.case.case_id not in chosen)
        count("false verdicts", [trial.result.verdict in CHANGED for trial in others])

    trials, _ = compared(rows, lambda _: (1, 1.05), Rules(), draw)
    groups = moved_together([t.result for t in trials if t.result.verdict == Verdict.SLOWER])
    count("5% in all launches, as one finding", [len(groups) == 1 and bool(groups[0].shift)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--turns", type=int, default=10)
    given, tally, draw = parser.parse_args(), Counter[str](), np.random.default_rng(0)
    for name in "scatter.jsonl", "short.jsonl":
        rows = read(given.folder / name)
        for _ in range(given.turns):
            one_turn(rows, draw, tally)
    ranges = {
        "false verdicts": (0, 0),
        "inconclusive": (0, 0.01),
        "kernels decided by the first pass": (0.9, 1),
        "5% in a kernel": (0.99, 1),
        WAITING: (0, 1),
        "2% in a kernel, at a threshold of 1%": (0.8, 1),
        "20% in a launch": (0.95, 1),
        "5% in all launches, as one finding": (1, 1),
    }
    missed = False
    for name, (least, most) in ranges.items():
        share = tally[name] / tally[f"{name}, of"]
        missed |= (is_a_miss := not least <= share <= most)
        found = f"{name}: {tally[name]} of {tally[f'{name}, of']}, {share:.1%}"
        print(f"{found} (the aim is {least:.0%} to {most:.0%})", "MISSED" * is_a_miss)
    for name in "waves", "generations":
        print(f"{name} of an unchanged comparison: {tally[name] / tally[f'{name}, of']:.2f}")
    return missed


if __name__ == "__main__":
    sys.exit(main())
