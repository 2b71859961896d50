"""The evidence on one case, wave by wave, and the verdict that it bears. No clock, no process."""

import statistics
from dataclasses import replace

from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import CHANGED, DECIDED, Status, Verdict
from opbench_tasks.base.wording import microseconds
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.errors import SMALL_CALL_US, errors_for
from opbench_tasks.compare.estimate import generations_of
from opbench_tasks.compare.evidence import Evidence
from opbench_tasks.compare.launches import joined, launch_threshold
from opbench_tasks.compare.rules import WAVES_TO_CONFIRM, Rules
from opbench_tasks.compare.side_effects import SideEffects
from opbench_tasks.compare.stopping import QuickTrial, StoppingRule, confirm, is_hopeless
from opbench_tasks.measure.job import BASELINE, CANDIDATE, Job
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.spread import process_times

_HARD_AFTER_WAVES = 5  # With few waves left, rounds are worth more than their time.
_MEAN_THRESHOLD_PERCENT = 10  # At least. A mean takes in every disturbance.


class Trial:
    sides_share_interpreters = False  # Then no interpreter's luck is one side's alone.

    def __init__(self, case: Case, rules: Rules, cases: int, stop: StoppingRule = confirm) -> None:
        """`cases` is how many the whole run has, each with its chance of a false alarm."""
        self.case, self._rules, self._alpha, self._stop = case, rules, rules.alpha(cases), stop
        self._failures: dict[str, list[Measurement]] = {"candidate": [], "baseline": []}
        self.was_suspect = False  # In an earlier run.
        self.baseline_case: Case | None = None  # What that side times, if not the same case.
        self._maps_blocks = False
        self.side_effects = SideEffects(rules)
        self.result = Comparison(**case.labels(), threshold_percent=rules.threshold_for(case))
        wider = max(self.result.threshold_percent, _MEAN_THRESHOLD_PERCENT)
        how = stop, self._alpha, self.sides_share_interpreters or isinstance(stop, QuickTrial)
        self._typical = Evidence(self.result, *how)
        self._mean = Evidence(replace(self.result, threshold_percent=wider), *how)
        self._launch = Evidence(self.result, *how)

    @property
    def undecided(self) -> bool:
        timed = self.result.verdict in DECIDED
        return self.result.verdict == Verdict.INCONCLUSIVE or (timed and self.side_effects.open)

    @property
    def is_suspect(self) -> bool:
        return self.undecided and (self.was_suspect or self.result.is_suspect)

    @property
    def can_go_on(self) -> bool:
        """Whether it is undecided, and more waves may yet decide it."""
        if not self.undecided or self.result.waves >= self._rules.max_waves:
            return False
        found, row = self._typical.found, self._typical.row
        is_only_time = not (self._mean.found or any(self._failures.values()) or self.was_suspect)
        if found and is_only_time and self._stop is confirm:
            parts = [one for one in (self._typical, self._launch) if one.row.verdict not in DECIDED]
            open_parts = [(one.found, one.row) for one in parts if one.found] or [(found, row)]
            waves = self._rules.max_waves
            return not all(is_hopeless(*part, self._alpha, waves) for part in open_parts)
        return True

    @property
    def is_small(self) -> bool:
        """Whether its calls are so short that interpreters differ in them as much as forks do."""
        return (self.result.baseline_us or SMALL_CALL_US) < SMALL_CALL_US

    def has_used_up(self, wave_id: str) -> bool:
        """Say whether it needs other interpreters than those from which that wave is forked."""
        waves_left = self._rules.max_waves - self.result.waves
        kinds = self._typical, self._mean, self._launch
        needy = [one for one in kinds if one.needs_interpreters(waves_left)]
        return any(len({*generations_of([one.row.wave_ids[-1], wave_id])}) == 1 for one in needy)

    def next_job(self) -> Job:
        timed_waves, screened = len(self._typical.row.wave_ids), tuple[int, ...]()
        if any(self._failures.values()):
            screened = CANDIDATE, BASELINE
        elif not timed_waves:
            screened = (CANDIDATE,)
        elif timed_waves == 1 and self._typical.is_past_the_threshold:
            screened = (BASELINE,)  # Its own pauses or drift may be all of the difference.
        uneven = bool(self._mean.row.wave_ids) and self._mean.row.verdict not in DECIDED
        effort = 2 if self.result.waves >= _HARD_AFTER_WAVES and not self.is_small else 1
        return Job(
            self.case,
            effort=effort,
            inspect=self.side_effects.open,
            screened=screened,
            uneven=uneven,
            unused_heap=self._maps_blocks,
            baseline=self.baseline_case,
        )

    def close(self, verdict: Verdict, reason: str | None) -> None:
        self.result = replace(self.result, verdict=verdict, reason=reason)

    def add(
        self, wave_id: str, candidate: Measurement, baseline: Measurement | None = None
    ) -> None:
        """Take in a wave. With no baseline, it shows only whether the candidate keeps failing."""
        self.result = replace(self.result, waves=self.result.waves + 1)
        sides = {"candidate": candidate, "baseline": baseline}
        self._maps_blocks |= self.case.device == "cpu" and any(
            m and m.maps_blocks for m in sides.values()
        )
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
            self.side_effects.add(candidate, baseline)
            self._weigh(wave_id, candidate, baseline)
        for side, failures in self._failures.items():
            if len(failures) >= WAVES_TO_CONFIRM:
                return self.close(Verdict(f"{side} failed"), _words(failures[-1]))
            # A slowdown stands, but `same` would cover up a crash that comes and goes.
            if failures and self.result.verdict != Verdict.SLOWER:
                how_often = f"the {side} failed in {len(failures)} of {self.result.waves} waves"
                self.close(Verdict.INCONCLUSIVE, f"{how_often}: {_words(failures[-1])}")
        return None

    def _weigh(self, wave_id: str, own: Measurement, other: Measurement) -> None:
        assert own.samples_us and other.samples_us
        waves, samples_us = self.result.waves, own.samples_us + other.samples_us
        is_shared = own.shared_cores or other.shared_cores
        if not is_shared:
            times_us, half = process_times(samples_us), len(own.samples_us)
            two_torches = (own.volume, own.torch_inode) != (other.volume, other.torch_inode)
            call_us = self._typical.row.baseline_us or statistics.median(times_us[half:])
            bias_percent = self._rules.installation_bias_percent
            installations = two_torches, own.volume != other.volume
            errors = errors_for(call_us, bias_percent, *installations)
            self._typical.add(wave_id, waves, times_us[:half], times_us[half:], errors)
            if own.means_us and other.means_us:
                self._mean.add(wave_id, waves, own.means_us, other.means_us, errors)
            if own.launches_us and other.launches_us and own.timer != "launch":
                launches_us = process_times(own.launches_us + other.launches_us)
                if not self._launch.row.wave_ids:
                    launch_us, row = statistics.median(launches_us[half:]), self._launch.row
                    wider = launch_threshold(row.threshold_percent, call_us, launch_us)
                    self._launch.row = replace(row, threshold_percent=wider)
                errors = errors_for(launches_us[-1], bias_percent, *installations)
                self._launch.add(wave_id, waves, launches_us[:half], launches_us[half:], errors)
        row = _what_users_feel(self._typical.row, self._mean.row)
        if self._launch.row.ratio or (row.ratio and own.timer == "launch"):
            row = joined(row, self._launch.row) if self._launch.row.ratio else joined(None, row)
        if is_shared and row.verdict not in DECIDED:
            row = replace(row, reason="other work shared its cores")
        reasons = filter(None, [row.reason, self.side_effects.first_call()])
        reason = "; ".join(reasons) or None
        self.result = replace(row, waves=waves, reason=reason, **self.side_effects.columns())


def _what_users_feel(typical: Comparison, mean: Comparison) -> Comparison:
    """Choose the mean where it tells more than the typical call does."""
    if not mean.ratio or mean.verdict in (typical.verdict, Verdict.SAME):
        return typical
    if mean.verdict not in CHANGED and typical.verdict == Verdict.SLOWER:
        return typical
    times = (microseconds(time_us or 0) for time_us in (typical.baseline_us, typical.candidate_us))
    note = "the ratio is the mean's, since some calls pause; a typical one took {} before, {} after"
    return replace(mean, reason="; ".join(filter(None, [mean.reason, note.format(*times)])))


def _words(failure: Measurement) -> str:
    return f"{failure.status}: {failure.error}"
