"""One metric of a case, such as its typical call or its launch, and what its waves add up to."""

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
from opbench_tasks.compare.stopping import StoppingRule

# A case may take one of two times, by its interpreter's hash seed. Four of them a side would fall
# wholly apart once in 128 times.
_GENERATIONS = 2
# The page cache can move a small call by 4%, for as long as its interpreters live.
_GENERATIONS_OF_TWO_TORCHES, _SMALL_CHANGE = 3, 1.15
_MOST_WAVES_ASKED = 4
_IN_WORDS = {
    Reason.ONE_PROCESS: "one process a side",
    Reason.NOT_CONFIRMED: "a suspect, but not confirmed after {waves}",
    Reason.NEAR_THRESHOLD: "too near the threshold after {waves}",
    Reason.TOO_NOISY: "too noisy after {waves}",
}


class MetricEstimate:
    def __init__(
        self, empty: Comparison, stop: StoppingRule, alpha: float, one_generation: bool
    ) -> None:
        """`one_generation` of interpreters is enough for a verdict."""
        self.row, self._stop, self._alpha = empty, stop, alpha
        self._one_generation = one_generation
        self.found: Estimate | None = None
        self._generations_needed = 0

    def add(
        self,
        wave_id: str,
        waves: int,
        own_us: Sequence[float],
        other_us: Sequence[float],
        errors: Errors,
    ) -> None:
        """Take in a wave's processes. `waves` counts those that gave no time too."""
        row, wave_ids = self.row, [*self.row.wave_ids, wave_id]
        candidate = [*row.candidate_processes_us, list(own_us)]
        baseline = [*row.baseline_processes_us, list(other_us)]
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
        is_small = errors.generation and max(ratio, 1 / ratio) < _SMALL_CHANGE
        self._generations_needed = _GENERATIONS_OF_TWO_TORCHES if is_small else _GENERATIONS
        verdict, code = self._judge()
        reason = _IN_WORDS[code].format(waves=count(waves, "wave")) if code else None
        self.row = replace(self.row, verdict=verdict, reason_code=code, reason=reason)

    @property
    def is_past_the_threshold(self) -> bool:
        return abs(math.log(self.row.ratio or 1)) > math.log1p(self.row.threshold_percent / 100)

    def needs_interpreters(self, waves_left: int) -> bool:
        """Say whether more forks of those that it has had would do little for it."""
        if not self.found or self.row.verdict != Verdict.INCONCLUSIVE:
            return False
        looks_changed = self.is_past_the_threshold and self.found.p_value < 0.01
        if looks_changed and len(self.row.wave_ids) < WAVES_TO_CONFIRM:
            return self._lacks_generations and len(self.row.wave_ids) > 1
        if looks_changed and self._lacks_generations:
            return True
        *earlier, latest = Counter(generations_of(self.row.wave_ids)).values()
        # A generation takes seconds to start, so each further one must serve for more waves.
        is_time = waves_left > 1 and latest >= min(len(earlier) + 1, _MOST_WAVES_ASKED)
        return is_time and self.found.of_interpreters > self.found.of_forks

    @property
    def _lacks_generations(self) -> bool:
        return len({*generations_of(self.row.wave_ids)}) < self._generations_needed

    def _judge(self) -> tuple[Verdict, Reason | None]:
        if not self.found:
            return Verdict.INCONCLUSIVE, Reason.ONE_PROCESS
        verdict, code = self._stop(self.found, self.row, self._alpha)
        if verdict in CHANGED and self._lacks_generations and not self._one_generation:
            return Verdict.INCONCLUSIVE, Reason.NOT_CONFIRMED
        return verdict, code
