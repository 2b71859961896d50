"""Accumulates the waves' times for one metric of a case, such as its kernel or launch time."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from opbench_tasks.base.verdicts import CHANGED, Reason, Verdict
from opbench_tasks.base.wording import count
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.estimate import Errors, Estimate, estimate, generations_of
from opbench_tasks.compare.rules import WAVES_TO_CONFIRM
from opbench_tasks.compare.stopping import (
    BEYOND_DOUBT,
    FEWEST_BEYOND_DOUBT,
    WAVES_IF_FAR_APART,
    StoppingRule,
)
from opbench_tasks.measure.spread import FAR_APART

# A case may take one of two times, depending on its interpreter's memory layout. With four
# interpreters for each build, chance would then separate the builds completely once in 128 times,
# so a change needs this many generations of interpreters.
_GENERATIONS = 2
_GENERATIONS_ON_A_DEVICE = 3  # Each has only two processes for each build.
# The page cache can change a short call's time by 4%, for as long as its interpreters live.
_GENERATIONS_OF_TWO_TORCHES, _SMALL_CHANGE = 3, 1.15
_MOST_WAVES_ASKED = 4
_IN_WORDS = {
    Reason.ONE_PROCESS: "one process a side",
    Reason.NOT_CONFIRMED: "a suspect, but not confirmed after {waves}",
    Reason.NEAR_THRESHOLD: "too near the threshold after {waves}",
    Reason.TOO_NOISY: "too noisy after {waves}",
}


class MetricEstimate:
    """The ratio and verdict for one metric of a case, updated after each wave."""

    def __init__(
        self, empty: Comparison, stop: StoppingRule, alpha: float, one_generation: bool
    ) -> None:
        """Start from the comparison `empty`, which has no times yet.

        `alpha` is the significance level that `stop` uses. If `one_generation` is true, a change
        can be confirmed without restarting the interpreters.
        """
        self.row, self._stop, self.alpha = empty, stop, alpha
        self._one_generation = one_generation
        self.found: Estimate | None = None
        self.errors = Errors(0)
        # Whether a change only needs more generations to be confirmed.
        self._awaits_generations = False

    def add(
        self,
        wave_id: str,
        waves: int,
        own_us: Sequence[float],
        other_us: Sequence[float],
        errors: Errors,
    ) -> None:
        """Add one wave's times, one for each process, and update the verdict.

        `own_us` are the candidate's times and `other_us` the baseline's. `waves` is the number of
        waves so far, including those that gave no times.
        """
        row, wave_ids = self.row, [*self.row.wave_ids, wave_id]
        candidate = [*row.candidate_processes_us, list(own_us)]
        baseline = [*row.baseline_processes_us, list(other_us)]
        self.errors = errors
        found = self.found = estimate(candidate, baseline, errors, generations_of(wave_ids))
        ratio = math.exp(found.log_ratio) if found else own_us[0] / other_us[0]
        low, high = found.interval(0.95) if found else (None, None)
        baseline_us = statistics.median(time for wave in baseline for time in wave)
        self.row = replace(
            row,
            ratio=ratio,
            ratio_low=low,
            ratio_high=high,
            p_value=found.p_value if found else None,
            bias_percent=100 * errors.bias,
            baseline_us=baseline_us,
            candidate_us=baseline_us * ratio,
            waves=waves,
            wave_ids=wave_ids,
            baseline_processes_us=baseline,
            candidate_processes_us=candidate,
        )
        self._conclude()

    def ignore_changes_below(self, least_us: float) -> None:
        """Raise the threshold, if needed, so that changes below `least_us` do not count."""
        percent = float(f"{100 * least_us / (self.row.baseline_us or math.inf):.2g}")
        if percent > self.row.threshold_percent:
            self.row = replace(self.row, threshold_percent=percent)
            self._conclude()

    def _conclude(self) -> None:
        verdict, code = self._judge()
        reason = _IN_WORDS[code].format(waves=count(self.row.waves, "wave")) if code else None
        self.row = replace(self.row, verdict=verdict, reason_code=code, reason=reason)

    @property
    def is_past_the_threshold(self) -> bool:
        return abs(math.log(self.row.ratio or 1)) > math.log1p(self.row.threshold_percent / 100)

    def needs_interpreters(self, waves_left: int) -> bool:
        """Return whether the next wave should restart the interpreters that probes are forked from.

        That is so if the verdict is open and either confirming a change needs another set of
        interpreters, or the times vary more between interpreters than between their forks.
        """
        if not self.found or self.row.verdict != Verdict.INCONCLUSIVE:
            return False
        if self._awaits_generations:
            return True
        if self.is_past_the_threshold and self.found.p_value < 0.01:
            waves_needed = WAVES_IF_FAR_APART if self._factor > FAR_APART else WAVES_TO_CONFIRM
            waves_lacking = waves_needed - len(self.row.wave_ids)
            if self._generations_lacking or waves_lacking > 0:
                return self._generations_lacking >= waves_lacking
        *earlier, latest = Counter(generations_of(self.row.wave_ids)).values()
        # Restarting the interpreters takes seconds, so each further generation must serve more
        # waves.
        is_time = waves_left > 1 and latest >= min(len(earlier) + 1, _MOST_WAVES_ASKED)
        return is_time and self.found.of_interpreters > self.found.of_forks

    @property
    def _factor(self) -> float:
        return math.exp(abs(math.log(self.row.ratio or 1)))

    @property
    def _generations_lacking(self) -> int:
        """How many more generations of interpreters are needed to confirm a change of this size."""
        processes, needed = len(self.row.candidate_processes_us[0]), _GENERATIONS
        if self._one_generation or (
            self._factor > BEYOND_DOUBT and processes >= FEWEST_BEYOND_DOUBT
        ):
            needed = 1
        elif self.errors.generation and self._factor < _SMALL_CHANGE:
            needed = _GENERATIONS_OF_TWO_TORCHES
        elif self.errors.replicate and self._factor < FAR_APART:
            needed = _GENERATIONS_ON_A_DEVICE
        return max(0, needed - len({*generations_of(self.row.wave_ids)}))

    def _judge(self) -> tuple[Verdict, Reason | None]:
        if not self.found:
            return Verdict.INCONCLUSIVE, Reason.ONE_PROCESS
        verdict, code = self._stop(self.found, self.row, self.alpha)
        self._awaits_generations = verdict in CHANGED and self._generations_lacking > 0
        if self._awaits_generations:
            return Verdict.INCONCLUSIVE, Reason.NOT_CONFIRMED
        return verdict, code
