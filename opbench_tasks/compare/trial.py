"""The evidence on one case, wave by wave, and the verdict that it bears. No clock, no process."""

import math
import statistics
from dataclasses import replace

from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import DECIDED, Status, Verdict
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.estimate import estimate, process_times
from opbench_tasks.compare.rules import WAVES_TO_CONFIRM, Rules
from opbench_tasks.compare.side_effects import SideEffects
from opbench_tasks.compare.stopping import StoppingRule, confirm
from opbench_tasks.measure.rounds import Measurement

# Installations on two file systems were measured to differ by about 1%, and on one by next to none.
_BIAS_ACROSS_VOLUMES = 2.5
# Blocks are cheap beside starting a wave, so the few cases that are hard to decide get more.
_HARD_EFFORT, _HARD_AFTER_WAVES = 3, 5


class Trial:
    def __init__(self, case: Case, rules: Rules, cases: int, stop: StoppingRule = confirm) -> None:
        """`cases` is how many the whole run has, each with its chance of a false alarm."""
        self.case, self._rules, self._alpha, self._stop = case, rules, rules.alpha(cases), stop
        self._failures: dict[str, list[Measurement]] = {"candidate": [], "baseline": []}
        self.was_suspect = False  # In an earlier run.
        self.side_effects = SideEffects(rules)
        self.result = Comparison(**case.labels(), threshold_percent=rules.threshold_for(case))

    @property
    def undecided(self) -> bool:
        timed = self.result.verdict in DECIDED
        return self.result.verdict == Verdict.INCONCLUSIVE or (timed and self.side_effects.open)

    @property
    def is_suspect(self) -> bool:
        return self.undecided and (self.was_suspect or self.result.is_suspect)

    @property
    def effort(self) -> int:
        """How many times the usual rounds its next wave should take."""
        result = self.result
        suspect = abs(math.log(result.ratio or 1)) > math.log1p(result.threshold_percent / 100)
        doubtful = suspect and (result.p_value or 0) >= self._alpha
        return _HARD_EFFORT if doubtful or result.waves >= _HARD_AFTER_WAVES else 1

    def close(self, verdict: Verdict, reason: str | None) -> None:
        self.result = replace(self.result, verdict=verdict, reason=reason)

    def add(
        self, wave_id: str, candidate: Measurement, baseline: Measurement | None = None
    ) -> None:
        """Take in a wave. With no baseline, it shows only whether the candidate keeps failing."""
        self.result = replace(self.result, waves=self.result.waves + 1)
        sides = {"candidate": candidate, "baseline": baseline}
        failed = {side: m for side, m in sides.items() if m and m.status != Status.OK}
        for side, measurement in failed.items():
            # A candidate that lacks what the baseline has, fails.
            is_lacking = baseline and "baseline" not in failed and not measurement.dropped_rounds
            if measurement.status == Status.SKIPPED and not is_lacking:
                # A disturbed GPU may be quiet next time.
                verdict = Verdict.INCONCLUSIVE if measurement.dropped_rounds else Verdict.SKIPPED
                return self.close(verdict, measurement.error)
            self._failures[side].append(measurement)
        if len(failed) == 2:
            return self.close(Verdict.BOTH_FAILED, _words(candidate))
        if baseline and candidate.samples_us and baseline.samples_us:
            factor = 1 if candidate.volume == baseline.volume else _BIAS_ACROSS_VOLUMES
            bias_percent = self._rules.installation_bias_percent * factor
            self.side_effects.add(candidate, baseline)
            effects = self.side_effects.columns()
            self.result = replace(self.result, bias_percent=bias_percent, **effects)
            self._weigh(wave_id, candidate.samples_us, baseline.samples_us)
        for side, failures in self._failures.items():
            if len(failures) >= WAVES_TO_CONFIRM:
                return self.close(Verdict(f"{side} failed"), _words(failures[-1]))
            # A slowdown stands, but `same` would cover up a crash that comes and goes.
            if failures and self.result.verdict != Verdict.SLOWER:
                how_often = f"the {side} failed in {len(failures)} of {self.result.waves} waves"
                self.close(Verdict.INCONCLUSIVE, f"{how_often}: {_words(failures[-1])}")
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
        if found:
            self.close(*self._stop(found, self.result, self._alpha))
        else:
            self.close(Verdict.INCONCLUSIVE, "one process a side")


def _words(failure: Measurement) -> str:
    return f"{failure.status}: {failure.error}"
