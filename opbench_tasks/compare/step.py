"""Decides a traced step as a whole, and chooses the cases whose times that needs. No clock."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opbench_tasks.base.verdicts import DECIDED
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.evidence import MetricEstimate
from opbench_tasks.compare.overall import error_of
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.stopping import confirm, is_hopeless
from opbench_tasks.compare.trial import Trial

# As a share of the threshold: what a case must add to the step to count, and what the cases that
# get no further wave may together leave in doubt.
NEGLIGIBLE = 0.1


class StepTrial:
    def __init__(self, trials: Sequence[Trial], rules: Rules) -> None:
        """A step runs in one mode: the first that is timed."""
        traced = [trial for trial in trials if trial.case.calls_per_step]
        self._all, self._rules = traced, rules
        self._trials = [trial for trial in traced if trial.case.mode == traced[0].case.mode]

    def steer(self) -> None:
        """Tell each trial how little of it matters, and whether the step needs another wave."""
        if not all(trial.result.waves or not trial.undecided for trial in self._trials):
            return
        timed = [trial for trial in self._trials if trial.has_only_times and trial.work.found]
        if not timed:
            return
        least_us = NEGLIGIBLE * self._rules.threshold_percent / 100 * sum(map(_time_us, timed))
        for trial in self._all:
            trial.ignore_changes_below(least_us / (trial.case.calls_per_step or 1))
            trial.serves = None
        step = self._estimate(timed)
        if step.row.verdict in DECIDED or not step.found:
            return
        if is_hopeless(step.found, step.row, step.alpha, self._rules.max_waves):
            return
        left_us = 0.0
        for trial in sorted(timed, key=_doubt_us):
            left_us += _doubt_us(trial)
            if left_us > least_us or trial is max(timed, key=_time_us):
                trial.serves = step

    def result(self, rows: Sequence[Comparison]) -> Comparison | None:
        """Return the step's verdict, from the cases that have ended as compared."""
        compared = {row.case_id for row in rows if row.is_compared}
        timed = [t for t in self._trials if t.case.case_id in compared and t.work.found]
        return self._estimate(timed).row if timed else None

    def _estimate(self, timed: list[Trial]) -> MetricEstimate:
        """Add up the cases process by process, in the waves of the one that takes longest.

        Where a case was not timed, its estimate stands in. The scatter that is thus not seen is
        allowed for as a bias.
        """
        longest = max(timed, key=_time_us).work
        waves = dict(zip(longest.row.wave_ids, longest.row.baseline_processes_us, strict=True))
        sums = {wave_id: np.zeros((2, len(times))) for wave_id, times in waves.items()}
        total_us, bias, unseen = sum(map(_time_us, timed)), 0.0, 0.0
        for trial in timed:
            row, seen = trial.work.row, 0
            sides = zip(row.candidate_processes_us, row.baseline_processes_us, strict=True)
            times_us = dict(zip(row.wave_ids, map(np.array, sides), strict=True))
            for wave_id, total in sums.items():
                own = times_us.get(wave_id)
                if own is not None and own.shape == total.shape:
                    seen += 1
                else:
                    own = np.array([[row.candidate_us], [row.baseline_us]])
                total += own * (trial.case.calls_per_step or 1)
            share = _time_us(trial) / total_us
            bias += share * trial.work.errors.bias
            unseen += share * (error_of(row) or 0) * math.sqrt(1 - (seen / len(sums)) ** 2)
        empty = Comparison(
            **timed[0].case.labels(), threshold_percent=self._rules.threshold_percent
        )
        step = MetricEstimate(empty, confirm, self._rules.alpha(1), one_generation=False)
        errors = replace(longest.errors, bias=math.hypot(bias, unseen))
        for number, (wave_id, (own_us, other_us)) in enumerate(sums.items(), 1):
            step.add(wave_id, number, own_us.tolist(), other_us.tolist(), errors)
        return step


def _time_us(trial: Trial) -> float:
    return (trial.case.calls_per_step or 1) * (trial.work.row.baseline_us or 0)


def _doubt_us(trial: Trial) -> float:
    """Return by how much the case may move the step, as far as its waves have shown."""
    row = trial.work.row
    return _time_us(trial) * max((row.ratio_high or 1) - 1, 1 - (row.ratio_low or 1))
