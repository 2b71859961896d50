"""Finds a shift that many launches share, such as a slower dispatcher's. No clock, no process.

One case's launch is too noisy to show a few percent. A process's median over many is not.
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
_ALPHA = 0.001  # It is one question, and not one for each case.
_MOST_WAVES = 8  # Each needs fresh processes.

Sides = tuple[Sequence[float], Sequence[float]]  # The candidate's processes, and the baseline's.


class SharedLaunches:
    """The launches of some cases as one metric. Each of its waves is a generation of its own."""

    def __init__(self, trials: Sequence[Trial], rules: Rules) -> None:
        self.trials, self._most_waves = trials, min(_MOST_WAVES, rules.max_waves)
        rows = [trial.launch.row for trial in trials]
        threshold = float(np.median([rules.threshold_for(trial.case) for trial in trials]))
        empty = Comparison(**rows[0].labels(), metric=Metric.LAUNCH, threshold_percent=threshold)
        self._joint = MetricEstimate(empty, confirm, _ALPHA, one_generation=False)
        self._errors = shared_launch_errors(trials[0].launch.errors, len(trials))
        self._waves = 0
        # Later waves are those of the cases that seemed changed, and would be a biased sample.
        firsts = [(row.candidate_processes_us[0], row.baseline_processes_us[0]) for row in rows]
        self._add(rows[0].wave_ids[0], firsts)
        self._wave_ids = [row.wave_ids[0] for row in rows]

    @property
    def can_go_on(self) -> bool:
        return self._is_in_doubt and self._waves < self._most_waves

    def has_used_up(self, wave_id: str) -> bool:
        *earlier, own = generations_of([*self._wave_ids, wave_id])
        return own in earlier

    def add(self, wave_id: str, measured: Sequence[Sequence[Measurement]]) -> None:
        """Take in a wave, with each case's measurements."""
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

    def tell_the_cases(self) -> None:
        """Give them its result, unless it has nothing to add to their own."""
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
        """Whether it is undecided, and within a standard error of the threshold or past it."""
        found, row = self._joint.found, self._joint.row
        if not found or row.verdict != Verdict.INCONCLUSIVE:
            return False
        return abs(found.log_ratio) + found.error > math.log1p(row.threshold_percent / 100)

    def _add(self, wave_id: str, cases: Sequence[Sides]) -> None:
        self._waves += 1
        # A case that was short of memory had fewer processes, and other ones.
        for processes, _ in Counter(len(own) for own, _ in cases).most_common(1):
            logs = np.log([[*own, *other] for own, other in cases if len(own) == processes])
            levels = np.exp(np.median(logs - logs.mean(axis=1, keepdims=True), axis=0)).tolist()
            sides = levels[:processes], levels[processes:]
            self._joint.add(wave_id, self._waves, *sides, self._errors)


def shared_launches(trials: Sequence[Trial], rules: Rules) -> list[SharedLaunches]:
    """Take the shortest launches that have no change of their own, and those of an open alert."""
    sound = [
        trial
        for trial in trials
        if trial.launch.found and trial.launch.row.verdict not in CHANGED and trial.has_only_times
    ]
    # By both sides' times. One side's alone would favour the cases in which it was lucky.
    sound.sort(key=lambda t: (t.launch.row.baseline_us or 0) * (t.launch.row.candidate_us or 0))
    alerted = [trial for trial in sound if trial.shared_a_launch_shift]
    small = [trial for trial in sound if not trial.shared_a_launch_shift][:_MOST_CASES]
    samples = [alerted, small if len(small) >= _FEWEST_CASES else []]
    return [SharedLaunches(sample, rules) for sample in samples if sample]
