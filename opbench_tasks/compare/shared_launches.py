"""Detects a change that affects the launches of many cases, such as a slower dispatcher.

One case's launch time is too noisy to show a change of a few percent, but each process's median
over many cases is precise enough.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opbench_tasks.base.verdicts import CHANGED, Reason, Verdict
from opbench_tasks.base.wording import count
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.errors import shared_launch_errors
from opbench_tasks.compare.estimate import generations_of
from opbench_tasks.compare.evidence import MetricEstimate
from opbench_tasks.compare.metrics import Metric
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.stopping import confirm
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.spread import process_times

_FEWEST_CASES, _MOST_CASES = 10, 32
_ALPHA = 0.001  # This is a single test, so it needs no correction for the number of cases.
_MOST_WAVES = 8  # This is low because each wave needs fresh processes.

# The per-process times of the candidate, and of the baseline.
Sides = tuple[Sequence[float], Sequence[float]]


class SharedLaunches:
    """Compares the launch times of several cases jointly, as if they were one metric.

    Each wave needs fresh interpreters.
    """

    def __init__(self, trials: Sequence[Trial], rules: Rules) -> None:
        self.trials, self._most_waves = trials, min(_MOST_WAVES, rules.max_waves)
        rows = [trial.launch.row for trial in trials]
        threshold = float(np.median([rules.threshold_for(trial.case) for trial in trials]))
        empty = Comparison(**rows[0].labels(), metric=Metric.LAUNCH, threshold_percent=threshold)
        self._joint = MetricEstimate(empty, confirm, _ALPHA, one_generation=False)
        self._errors = shared_launch_errors(trials[0].launch.errors, len(trials))
        self._waves = 0
        # Use only each case's first wave. Later waves timed the cases that seemed changed, and
        # would be a biased sample.
        firsts = [(row.candidate_processes_us[0], row.baseline_processes_us[0]) for row in rows]
        self._add(rows[0].wave_ids[0], firsts)
        self._wave_ids = [row.wave_ids[0] for row in rows]

    @property
    def can_go_on(self) -> bool:
        return self._is_in_doubt and self._waves < self._most_waves

    def needs_other_interpreters(self, wave_id: str) -> bool:
        *earlier, own = generations_of([*self._wave_ids, wave_id])
        return own in earlier

    def add(self, wave_id: str, measured: Sequence[Sequence[Measurement]]) -> None:
        """Add a wave. `measured` holds each case's candidate and baseline measurements."""
        sides: list[Sides] = []
        for own, other in measured:
            if own.launches_us and other.launches_us:
                times_us, half = (
                    process_times(own.launches_us + other.launches_us),
                    len(own.launches_us),
                )
                sides.append((times_us[:half], times_us[half:]))
        self._wave_ids.append(wave_id)
        self._add(wave_id, sides)

    def update_trials(self) -> None:
        """Replace each trial's launch result with the joint result.

        If the joint result is `same`, the trials are left alone, unless an earlier run found a
        shared shift in them.
        """
        row = self._joint.row
        verdict = row.verdict if row.verdict in CHANGED or self._is_in_doubt else Verdict.SAME
        if not row.ratio or (verdict == Verdict.SAME and not self.trials[0].shared_a_launch_shift):
            return
        why = f"the launches of {count(len(self.trials), 'small case')} are judged together"
        for trial in self.trials:
            launch_us = trial.launch.row.baseline_us or 1
            own, other = (
                [[time * launch_us for time in wave] for wave in side]
                for side in (row.candidate_processes_us, row.baseline_processes_us)
            )
            trial.take_launch_from(
                replace(
                    row,
                    **trial.case.labels(),
                    verdict=verdict,
                    reason_code=Reason.SHARED_LAUNCH_SHIFT,
                    reason=why,
                    baseline_us=launch_us,
                    candidate_us=launch_us * row.ratio,
                    candidate_processes_us=own,
                    baseline_processes_us=other,
                )
            )

    @property
    def _is_in_doubt(self) -> bool:
        """Whether the joint result is undecided, but may be past the threshold.

        That means beyond the threshold, or within one standard error of it.
        """
        found, row = self._joint.found, self._joint.row
        if not found or row.verdict != Verdict.INCONCLUSIVE:
            return False
        return abs(found.log_ratio) + found.error > math.log1p(row.threshold_percent / 100)

    def _add(self, wave_id: str, cases: Sequence[Sides]) -> None:
        self._waves += 1
        # A case that was short of memory ran in fewer, different processes, and is left out.
        for processes, _ in Counter(len(own) for own, _ in cases).most_common(1):
            logs = np.log([[*own, *other] for own, other in cases if len(own) == processes])
            levels = np.exp(np.median(logs - logs.mean(axis=1, keepdims=True), axis=0)).tolist()
            sides = levels[:processes], levels[processes:]
            self._joint.add(wave_id, self._waves, *sides, self._errors)


def shared_launches(trials: Sequence[Trial], rules: Rules) -> list[SharedLaunches]:
    """Choose up to two sets of trials whose launch times are compared jointly.

    One set is the cases that shared a launch shift in an earlier run. The other is the cases with
    the shortest launches. Trials with a failure, or a confirmed launch change of their own, are
    left out.
    """
    sound = [
        trial
        for trial in trials
        if trial.launch.found and trial.launch.row.verdict not in CHANGED and trial.has_only_times
    ]
    # Sort by both builds' times, since one build's alone would favour the cases where it was lucky.
    sound.sort(key=lambda t: (t.launch.row.baseline_us or 0) * (t.launch.row.candidate_us or 0))
    alerted = [trial for trial in sound if trial.shared_a_launch_shift]
    small = [trial for trial in sound if not trial.shared_a_launch_shift][:_MOST_CASES]
    samples = [alerted, small if len(small) >= _FEWEST_CASES else []]
    return [SharedLaunches(sample, rules) for sample in samples if sample]
