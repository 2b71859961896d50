"""The evidence on one case, wave by wave, and the verdict that it bears. No clock, no process."""

import math
import statistics
from dataclasses import dataclass, field, replace

from opbench_tasks.cases import Case
from opbench_tasks.compare.estimate import Estimate, estimate, process_times
from opbench_tasks.compare.rules import WAVES_TO_CONFIRM, Rules
from opbench_tasks.compare.side_effects import SideEffects
from opbench_tasks.measure.rounds import Measurement

# Installations on two file systems were measured to differ by about 1%, and on one by next to none.
_BIAS_ACROSS_VOLUMES = 2.5
# Blocks are cheap beside starting a wave, so the few cases that are hard to decide get more.
_HARD_EFFORT, _HARD_AFTER_WAVES = 3, 5


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One row of `opbench compare`, and of `<store>/comparisons/`."""

    case_id: str
    case_name: str
    op: str
    device: str
    direction: str
    mode: str = "eager"
    verdict: str = "inconclusive"
    reason: str | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    p_value: float | None = None
    threshold_percent: float
    bias_percent: float | None = None
    baseline_us: float | None = None
    candidate_us: float | None = None
    output_check: str | None = None
    output_change: str | None = None  # In words, once confirmed; and so is the next.
    memory_change: str | None = None
    baseline_peak_bytes: int | None = None
    candidate_peak_bytes: int | None = None
    waves: int = 0
    # Of the waves that timed both sides.
    wave_ids: list[str] = field(default_factory=list)
    baseline_processes_us: list[list[float]] = field(default_factory=list)
    candidate_processes_us: list[list[float]] = field(default_factory=list)


class Trial:
    def __init__(self, case: Case, rules: Rules, cases: int) -> None:
        """`cases` is how many the whole run has, each with its chance of a false alarm."""
        self.case, self._rules, self._alpha = case, rules, rules.alpha(cases)
        self._failures: dict[str, list[Measurement]] = {"candidate": [], "baseline": []}
        self.side_effects = SideEffects(rules)
        self.result = Comparison(**case.labels(), threshold_percent=rules.threshold_for(case))

    @property
    def undecided(self) -> bool:
        timed = self.result.verdict in ("same", "slower", "faster")
        return self.result.verdict == "inconclusive" or (timed and self.side_effects.open)

    @property
    def effort(self) -> int:
        """How many times the usual rounds its next wave should take."""
        result = self.result
        suspect = abs(math.log(result.ratio or 1)) > math.log1p(result.threshold_percent / 100)
        doubtful = suspect and (result.p_value or 0) >= self._alpha
        return _HARD_EFFORT if doubtful or result.waves >= _HARD_AFTER_WAVES else 1

    def close(self, verdict: str, reason: str | None) -> None:
        self.result = replace(self.result, verdict=verdict, reason=reason)

    def add(
        self, wave_id: str, candidate: Measurement, baseline: Measurement | None = None
    ) -> None:
        """Without a baseline, the only question is whether the candidate keeps failing."""
        self.result = replace(self.result, waves=self.result.waves + 1)
        sides = {"candidate": candidate, "baseline": baseline}
        failed = {side: m for side, m in sides.items() if m and m.status != "ok"}
        for side, measurement in failed.items():
            if measurement.status == "skipped":  # A disturbed GPU may be quiet in the next wave.
                verdict = "inconclusive" if measurement.dropped_rounds else "skipped"
                return self.close(verdict, measurement.error)
            self._failures[side].append(measurement)
        if len(failed) == 2:
            return self.close("both failed", _words(candidate))
        if baseline and candidate.samples_us and baseline.samples_us:
            factor = 1 if candidate.volume == baseline.volume else _BIAS_ACROSS_VOLUMES
            bias_percent = self._rules.installation_bias_percent * factor
            self.side_effects.add(candidate, baseline)
            effects = self.side_effects.columns()
            self.result = replace(self.result, bias_percent=bias_percent, **effects)
            self._weigh(wave_id, candidate.samples_us, baseline.samples_us)
        for side, failures in self._failures.items():
            if len(failures) >= WAVES_TO_CONFIRM:
                return self.close(f"{side} failed", _words(failures[-1]))
            # A slowdown stands, but `same` would cover up a crash that comes and goes.
            if failures and self.result.verdict != "slower":
                count = f"{len(failures)} of {self.result.waves} waves"
                self.close("inconclusive", f"the {side} failed in {count}: {_words(failures[-1])}")
        return None

    def _weigh(self, wave_id: str, own_us: list[list[float]], other_us: list[list[float]]) -> None:
        times_us, so_far = process_times(own_us + other_us), self.result
        candidate = [*so_far.candidate_processes_us, times_us[: len(own_us)]]
        baseline = [*so_far.baseline_processes_us, times_us[len(own_us) :]]
        found = estimate(candidate, baseline, (so_far.bias_percent or 0) / 100)
        ratio = math.exp(found.log_ratio) if found else times_us[0] / times_us[1]
        low, high = found.interval(0.95) if found else (None, None)
        baseline_us = statistics.median(time for wave in baseline for time in wave)
        self.result = replace(
            so_far,
            ratio=ratio,
            ratio_low=low,
            ratio_high=high,
            p_value=found.p_value if found else None,
            baseline_us=baseline_us,
            candidate_us=baseline_us * ratio,
            wave_ids=[*so_far.wave_ids, wave_id],
            baseline_processes_us=baseline,
            candidate_processes_us=candidate,
        )
        self.close(*self._verdict(found) if found else ("inconclusive", "one process a side"))

    def _verdict(self, found: Estimate) -> tuple[str, str | None]:
        result = self.result
        bound = 1 + result.threshold_percent / 100
        low, high = found.interval(0.9)
        if 1 / bound < low and high < bound:
            return "same", None
        past = abs(found.log_ratio) > math.log(bound)
        waves = zip(result.candidate_processes_us, result.baseline_processes_us, strict=True)
        slower = [statistics.median(own) > statistics.median(other) for own, other in waves]
        agreeing = slower.count(found.log_ratio > 0)
        if past and found.p_value < self._alpha and agreeing >= WAVES_TO_CONFIRM:
            return "slower" if found.log_ratio > 0 else "faster", None
        if past and found.p_value < 0.05:
            why = "a suspect, but not confirmed"
        else:
            why = "too near the threshold" if high / low < bound else "too noisy"
        return "inconclusive", f"{why} after {result.waves} wave{'s' * (result.waves > 1)}"


def _words(failure: Measurement) -> str:
    return f"{failure.status}: {failure.error}"
