"""Gives a traced model step a verdict, and chooses which of its cases need more timing for that."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from opbench_tasks.base.verdicts import DECIDED, Verdict
from opbench_tasks.base.wording import count
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.evidence import MetricEstimate
from opbench_tasks.compare.model_step import ModelStep, WeighedCase
from opbench_tasks.compare.overall import error_of
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.stopping import confirm, is_hopeless
from opbench_tasks.compare.trial import Trial

# A share of the step's threshold. A case's change counts only if it moves the step by this much,
# and the cases that get no more waves may together leave this much uncertainty.
NEGLIGIBLE = 0.1


class _Part:
    """One case's contribution to the time of a model step."""

    def __init__(self, trial: Trial, metric: MetricEstimate) -> None:
        self.trial, self.metric, self.row = trial, metric, metric.row
        self.calls = trial.case.calls_per_step or 1
        self.time_us = self.calls * (self.row.baseline_us or 0)
        # How far this case could move the step's time, according to its interval.
        low, high = self.row.ratio_low or 1, self.row.ratio_high or 1
        self.doubt_us = self.time_us * max(high - 1, 1 - low)


class StepTrial:
    """Combines the trials of a traced model step's calls into one verdict for the step."""

    def __init__(self, trials: Sequence[Trial], rules: Rules) -> None:
        self._trials, self._rules = trials, rules

    def steer(self) -> None:
        """Update the trials after a wave, according to what the step's verdict still needs.

        Each trial's threshold is raised to ignore changes too small to affect the step. While the
        step is undecided, the trials that add most to its uncertainty are marked for further waves.
        """
        if any(trial.undecided and not trial.result.waves for trial in self._trials):
            return
        parts = _parts_of(trial for trial in self._trials if trial.has_only_times)
        total_us = sum(part.time_us for part in parts)
        least_us = NEGLIGIBLE * self._rules.threshold_percent / 100 * total_us
        for trial in self._trials:
            trial.ignore_changes_below(least_us / (trial.case.calls_per_step or 1))
            trial.serves = None
        if not parts or (step := self._estimate(parts)).row.verdict in DECIDED or not step.found:
            return
        if is_hopeless(step.found, step.row, step.alpha, self._rules.max_waves):
            return
        left_us = 0.0
        for part in sorted(parts, key=lambda part: part.doubt_us):
            left_us += part.doubt_us
            part.trial.serves = step if left_us > least_us else None
        _longest(parts).trial.serves = step

    def result(self, rows: Sequence[Comparison]) -> ModelStep | None:
        """Return the step's result, given its cases' final `rows`, or None if none was compared."""
        by_id = {row.case_id: row for row in rows}
        if not (parts := _parts_of(t for t in self._trials if by_id[t.case.case_id].is_compared)):
            return None
        whole, total_us = self._estimate(parts).row, sum(part.time_us for part in parts)
        weighed = {part.trial for part in parts}
        left_out = [by_id[trial.case.case_id] for trial in self._trials if trial not in weighed]
        # The missing cases may be most of the step.
        if left_out and whole.verdict != Verdict.SLOWER:
            why = f"without {count(len(left_out), 'case')} that could not be compared"
            whole = replace(whole, verdict=Verdict.INCONCLUSIVE, reason=why)
        cases = [WeighedCase(part.row, part.time_us / total_us) for part in parts]
        return ModelStep(self._trials[0].case.file, whole, cases, left_out)

    def _estimate(self, parts: list[_Part]) -> MetricEstimate:
        """Estimate the step's ratio by summing its cases' times in each process.

        The waves used are those of the case that takes longest. Where another case was not timed in
        one of them, its overall estimate is used instead, and the scatter that this hides is added
        to the bias.
        """
        longest = _longest(parts)
        waves = zip(longest.row.wave_ids, longest.row.baseline_processes_us, strict=True)
        sums = {wave_id: np.zeros((2, len(times))) for wave_id, times in waves}
        total_us, bias, unseen = sum(part.time_us for part in parts), 0.0, 0.0
        for part in parts:
            row, seen, share = part.row, 0, part.time_us / total_us
            sides = zip(row.candidate_processes_us, row.baseline_processes_us, strict=True)
            times_us = dict(zip(row.wave_ids, map(np.array, sides), strict=True))
            for wave_id, total in sums.items():
                own = times_us.get(wave_id)
                if own is not None and own.shape == total.shape:
                    seen += 1
                else:
                    own = np.array([[row.candidate_us], [row.baseline_us]])
                total += own * part.calls
            bias += share * part.metric.errors.bias
            unseen += share * (error_of(row) or 0) * math.sqrt(1 - (seen / len(sums)) ** 2)
        labels, threshold = longest.trial.case.labels(), self._rules.threshold_percent
        empty = Comparison(**labels, threshold_percent=threshold, metric=longest.row.metric)
        step = MetricEstimate(empty, confirm, self._rules.alpha(1), one_generation=False)
        errors = replace(longest.metric.errors, bias=math.hypot(bias, unseen))
        for number, (wave_id, (own_us, other_us)) in enumerate(sums.items(), 1):
            step.add(wave_id, number, own_us.tolist(), other_us.tolist(), errors)
        return step


def steps_of(trials: Iterable[Trial], rules: Rules) -> list[StepTrial]:
    """Group the trials of traced cases into one StepTrial for each trace file and mode."""
    groups = defaultdict(list)
    for trial in (trial for trial in trials if trial.case.calls_per_step):
        groups[trial.case.file, trial.case.mode].append(trial)
    return [StepTrial(group, rules) for group in groups.values()]


def _parts_of(trials: Iterable[Trial]) -> list[_Part]:
    """Return each timed case's contribution to the step, as either kernel or launch times.

    Kernels overlap with launches, so the step takes as long as the larger of the two sums.
    """
    timed = [trial for trial in trials if trial.work.row.ratio]
    work = [_Part(trial, trial.work) for trial in timed]
    launches = [_Part(t, t.launch if t.launch.row.wave_ids else t.work) for t in timed]
    return max(
        work, launches, key=lambda own: sum(p.time_us * (1 + (p.row.ratio or 1)) for p in own)
    )


def _longest(parts: list[_Part]) -> _Part:
    return max(parts, key=lambda part: part.time_us)
