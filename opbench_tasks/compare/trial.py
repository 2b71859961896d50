"""Derives one case's verdict from its measurements, and decides whether it needs more waves.

This module only decides; it starts no process and reads no clock.
"""

import statistics
from dataclasses import replace

from opbench_probe.base.protocol import DEVICE_TIMERS
from opbench_probe.messages.inspecting import LoadedCode
from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import COMPARED, DECIDED, Reason, Status, Verdict
from opbench_tasks.compare.comparison import Comparison, first_call_in_words
from opbench_tasks.compare.deciding import deciding_row, with_note
from opbench_tasks.compare.displacement import (
    WAVES_TO_OUTLAST_A_SPELL,
    UsualTimes,
    fastest_of_the_baseline,
)
from opbench_tasks.compare.errors import (
    SMALL_CALL_US,
    errors_for,
    errors_of_one_process,
    kernel_errors,
    launch_errors,
    synchronizing_errors,
)
from opbench_tasks.compare.estimate import Errors, generations_of
from opbench_tasks.compare.evidence import MetricEstimate
from opbench_tasks.compare.metrics import Metric
from opbench_tasks.compare.rules import WAVES_TO_CONFIRM, Rules
from opbench_tasks.compare.side_effects import SideEffects
from opbench_tasks.compare.stopping import StoppingRule, confirm, is_hopeless, may_be_decided
from opbench_tasks.measure.job import BASELINE, CANDIDATE, Job
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.spread import process_times

# After this many waves, a long call gets twice the rounds, since few waves remain.
_HARD_AFTER_WAVES = 5
# The mean's minimum threshold, since every disturbance affects a mean.
_MEAN_THRESHOLD_PERCENT = 10
# A change in launch time must also reach this share of the kernel's time.
_KERNELS_SHARE_PERCENT = 0.2
# A call that synchronizes with its device scatters ten times as much as a kernel, and a wave gives
# only two values for each build, so it gets this many times more waves.
_MORE_WAVES_IF_IT_WAITS = 4
# Reasons for skipping a case that another wave would not remove.
_PERMANENT_SKIPS = Reason.TOO_LARGE, Reason.UNSUPPORTED, Reason.GPU_EXCLUSIVE


class Trial:
    """Accumulates the measurements of one case in two builds, and derives its verdict."""

    def __init__(self, case: Case, rules: Rules, cases: int, stop: StoppingRule = confirm) -> None:
        """`cases` is the number of cases in the whole run, which sets the significance level."""
        self.case, self._rules, self._alpha, self._stop = case, rules, rules.alpha(cases), stop
        self._failures: dict[str, list[Measurement]] = {"candidate": [], "baseline": []}
        # By side: the failures of the latest wave in which both builds failed.
        self.shared_failure: dict[str, Measurement] = {}
        self._candidate_has_worked = False
        # How many of the latest waves in a row were skipped, or failed in both builds.
        self._lost_waves = 0
        self.was_suspect = False  # Whether an earlier run suspected this case.
        self.was_failing = False  # Whether the case failed in an earlier run.
        # Whether an earlier run found its launch in a shared shift against the same baseline.
        self.shared_a_launch_shift = False
        self._wave_id = ""  # The id of the latest wave.
        self.most_waves = rules.max_waves
        self.usual: UsualTimes | None = None  # The baseline's times in earlier runs, if any.
        self.baseline_case: Case | None = None  # The case that the baseline times, if it differs.
        # The code that each build loaded, if it was traced.
        self.loaded: tuple[LoadedCode, ...] = ()
        # A traced model step that needs more times of this case.
        self.serves: MetricEstimate | None = None
        self._maps_blocks = self._is_in_one_process = self._is_weighed = False
        self.side_effects = SideEffects(rules)
        self.result = Comparison(**case.labels(), threshold_percent=rules.threshold_for(case))
        wider = max(self.result.threshold_percent, _MEAN_THRESHOLD_PERCENT)
        how = stop, self._alpha, stop is not confirm
        self._typical = MetricEstimate(self.result, *how)
        mean = replace(self.result, metric=Metric.MEAN, threshold_percent=wider)
        self._mean = MetricEstimate(mean, *how)
        wider = max(self.result.threshold_percent, rules.launch_threshold_percent)
        launch = replace(self.result, metric=Metric.LAUNCH, threshold_percent=wider)
        self.launch = MetricEstimate(launch, *how)

    @property
    def has_its_verdict(self) -> bool:
        if self.result.verdict in DECIDED:
            # A large change in one metric must not cut short the confirming of another.
            metrics = self._typical, self._mean, self.launch
            is_early = self.result.waves < WAVES_TO_CONFIRM
            has_a_suspect = is_early and any(metric.row.is_suspect for metric in metrics)
            return not (self.side_effects.open or has_a_suspect)
        return self.result.verdict != Verdict.INCONCLUSIVE

    @property
    def undecided(self) -> bool:
        """Whether the case needs further waves."""
        is_timed = self.result.verdict in DECIDED
        return not self.has_its_verdict or (is_timed and self._may_be_in_a_slow_spell)

    @property
    def _may_be_in_a_slow_spell(self) -> bool:
        """Whether the baseline is far slower than in earlier runs, and more waves could still show
        that this is temporary.
        """
        if self.result.waves >= min(WAVES_TO_OUTLAST_A_SPELL, self.most_waves):
            return False
        return bool(
            self.usual and self.usual.exceeded(fastest_of_the_baseline(self.result.metrics))
        )

    @property
    def is_suspect(self) -> bool:
        looks_slower = self.result.is_suspect or self._may_be_in_a_slow_spell
        return self.undecided and (self.was_suspect or looks_slower)

    @property
    def can_go_on(self) -> bool:
        """Whether more waves could still decide this case, or the model step that it is part of."""
        if self.serves and self.result.waves < self.most_waves and self.has_only_times:
            return True
        if not self.undecided or self.result.waves >= self.most_waves:
            return False
        if self._lost_waves >= WAVES_TO_CONFIRM and self.result.reason_code in _PERMANENT_SKIPS:
            return False
        found, row = self._main.found, self._main.row
        if self._is_in_one_process and found and not self._mean.found:
            return may_be_decided(found, row, self._main.errors.bias)
        is_only_time = not (self._mean.found or any(self._failures.values()) or self.was_suspect)
        if found and is_only_time and self._stop is confirm and not self._may_be_in_a_slow_spell:
            parts = [one for one in (self._typical, self.launch) if one.row.verdict not in DECIDED]
            open_parts = [(one.found, one.row) for one in parts if one.found] or [(found, row)]
            waves = self.most_waves
            return not all(is_hopeless(*part, self._alpha, waves) for part in open_parts)
        return True

    @property
    def has_only_times(self) -> bool:
        """Whether the verdict rests on times alone, with no failure in just one of the builds."""
        return self.result.verdict in COMPARED and not any(self._failures.values())

    @property
    def is_small(self) -> bool:
        """Whether the call is short.

        The times of short calls vary as much between interpreters as between forks of one
        interpreter.
        """
        return (self.result.baseline_us or SMALL_CALL_US) < SMALL_CALL_US

    def needs_other_interpreters(self, wave_id: str) -> bool:
        """Return whether this trial needs interpreters other than those of the wave `wave_id`."""
        is_in_doubt = any(self._failures.values()) or self.shared_failure or self.side_effects.seen
        # The processes that showed the problem are still alive, and cannot confirm it.
        if self.case.device != "cpu" and is_in_doubt:
            return _are_of_one_generation(self._wave_id, wave_id)
        waves_left = self.most_waves - self.result.waves
        kinds = self._typical, self._mean, self.launch, *filter(None, [self.serves])
        needy = [one for one in kinds if one.needs_interpreters(waves_left)]
        return any(_are_of_one_generation(one.row.wave_ids[-1], wave_id) for one in needy)

    @property
    def work(self) -> MetricEstimate:
        """The estimate of the call's work: the mean if the case pauses, else the main metric."""
        return self._mean if self._mean.row.ratio else self._main

    def ignore_changes_below(self, least_us: float) -> None:
        """Raise the thresholds so that a change of less than `least_us` does not count.

        Only the first call after the case has been timed has any effect.
        """
        if self.has_only_times and self.result.ratio and not self._is_weighed:
            self._is_weighed = True
            for metric in self._typical, self._mean, self.launch:
                metric.ignore_changes_below(least_us)
            self._sum_up(is_shared=False)

    @property
    def _main(self) -> MetricEstimate:
        """The estimate of the typical call or the kernel, or else of the launch."""
        return self.launch if self.launch.found and not self._typical.found else self._typical

    def next_job(self) -> Job:
        timed_waves, screened = len(self._main.row.wave_ids), tuple[int, ...]()
        if any(self._failures.values()):
            screened = CANDIDATE, BASELINE
        elif not timed_waves:
            screened = (CANDIDATE,)
        elif timed_waves == 1 and self._main.is_past_the_threshold:
            # Pauses or drift in the baseline could explain the whole difference.
            screened = (BASELINE,)
        is_needed = bool(self.serves) or self._mean.row.verdict not in DECIDED
        uneven = bool(self._mean.row.wave_ids) and is_needed
        effort = 2 if self.result.waves >= _HARD_AFTER_WAVES and not self.is_small else 1
        return Job(
            self.case,
            effort=effort,
            inspect=self.side_effects.open,
            tolerance=self._rules.tolerance,
            screened=screened,
            uneven=uneven,
            unused_heap=self._maps_blocks,
            baseline=self.baseline_case,
        )

    def close(self, verdict: Verdict, code: Reason | None = None, why: str | None = None) -> None:
        self.result = replace(self.result, verdict=verdict, reason_code=code, reason=why)

    def add(
        self, wave_id: str, candidate: Measurement, baseline: Measurement | None = None
    ) -> None:
        """Add one wave's measurements and update the result.

        Without a baseline, the wave shows only whether the candidate fails.
        """
        self._wave_id, timer = wave_id, candidate.timer or self.result.timer
        self.result = replace(self.result, waves=self.result.waves + 1, timer=timer)
        sides = {"candidate": candidate} | ({"baseline": baseline} if baseline else {})
        self._maps_blocks |= self.case.device == "cpu" and any(
            one.maps_blocks for one in sides.values()
        )
        failed = {side: one for side, one in sides.items() if one.status != Status.OK}
        self._candidate_has_worked |= "candidate" not in failed
        if all(one.status == Status.SKIPPED for one in sides.values()):
            return self._skip(candidate, candidate.skip_reason or Reason.UNSUPPORTED)
        if baseline and baseline.status == Status.SKIPPED and "candidate" not in failed:
            return self._skip(baseline, baseline.skip_reason or Reason.UNSUPPORTED_IN_BASELINE)
        if baseline and baseline.skip_reason == Reason.GPU_DISTURBED:
            del failed["baseline"]  # A disturbed baseline does not excuse the candidate's failure.
        if len(failed) == 2:
            self.shared_failure = failed
            return self._lose_wave(Verdict.BOTH_FAILED, Reason.BOTH_FAIL, _words(candidate))
        self._lost_waves = 0
        # A skip counts as a failure if only the candidate skips the case.
        for side, measurement in failed.items():
            self._failures[side].append(measurement)
        if baseline and candidate.samples_us and baseline.samples_us:
            self.side_effects.add(candidate, baseline)
            self._weigh(wave_id, candidate, baseline)
        return self._judge_failures()

    def _skip(self, measurement: Measurement, code: Reason) -> None:
        has_run = self.result.ratio or self._failures["candidate"]
        if has_run or code == Reason.GPU_DISTURBED:  # The next wave may succeed.
            self._lose_wave(Verdict.INCONCLUSIVE, code, measurement.error)
        else:
            self.close(Verdict.SKIPPED, code, measurement.error)

    def _lose_wave(self, verdict: Verdict, code: Reason, why: str | None) -> None:
        """Record a wave that gave no times, keeping the results of earlier waves.

        The trial gets `verdict` only after several such waves in a row, or if it has no times and
        either failed in an earlier run or has no waves left. A suspected or confirmed slowdown is
        never overwritten.
        """
        self._lost_waves += 1
        is_over = self.was_failing or self.result.waves >= self.most_waves
        is_last = is_over and not self.result.ratio
        if (self._lost_waves >= WAVES_TO_CONFIRM or is_last) and not self._shows_harm:
            self.close(verdict, code, why)
        elif not (self.result.ratio or any(self._failures.values())):
            self.close(Verdict.INCONCLUSIVE, code, why)

    @property
    def _shows_harm(self) -> bool:
        return self.result.is_suspect or self.result.verdict == Verdict.SLOWER

    def _judge_failures(self) -> None:
        # The candidate comes last, so its failure takes precedence.
        for side in "baseline", "candidate":
            failures, waves = self._failures[side], self.result.waves
            code = Reason.CANDIDATE_FAILS if side == "candidate" else Reason.BASELINE_FAILS
            if len(failures) >= WAVES_TO_CONFIRM:
                self.close(Verdict(f"{side} failed"), code, _words(failures[-1]))
            # A `slower` verdict stays, but `same` would hide an intermittent crash.
            elif failures and self.result.verdict not in (Verdict.SLOWER, Verdict.BASELINE_FAILED):
                if side == "candidate" and self._candidate_has_worked:
                    code = Reason.CANDIDATE_FAILS_SOMETIMES
                how_often = f"the {side} failed in {len(failures)} of {waves} waves"
                self.close(Verdict.INCONCLUSIVE, code, f"{how_often}: {_words(failures[-1])}")

    def take_launch_from(self, joint: Comparison) -> None:
        """Replace this case's launch result with one that was estimated jointly over many cases."""
        self.launch.row = joint
        self._sum_up(is_shared=False)

    def _weigh(self, wave_id: str, own: Measurement, other: Measurement) -> None:
        if not (is_shared := bool(own.shared_cores or other.shared_cores)):
            self._estimate(wave_id, own, other)
        self._sum_up(is_shared)

    def _sum_up(self, is_shared: bool) -> None:
        estimates = self._typical, self._mean, self.launch
        timed = {one.row.metric: one.row for one in estimates if one.row.metric and one.row.ratio}
        row = deciding_row(timed) if timed else self._typical.row
        if is_shared and row.verdict not in DECIDED:
            row = replace(
                row, reason_code=Reason.SHARED_CORES, reason="other work shared its cores"
            )
        first_call = self.side_effects.first_call()
        results = (*(one.as_metric_result() for one in timed.values()), *filter(None, [first_call]))
        if first_call and first_call.verdict == Verdict.SLOWER:
            row = with_note(row, first_call_in_words(first_call))
        row = replace(row, waves=self.result.waves, timer=self.result.timer)
        self.result = replace(row, metrics=results, **self.side_effects.columns())

    def _estimate(self, wave_id: str, own: Measurement, other: Measurement) -> None:
        assert own.samples_us and other.samples_us
        waves, half = self.result.waves, len(own.samples_us)
        bias_percent = self._rules.installation_bias_percent

        self._is_in_one_process = own.is_of_one_process

        def on_the_host(call_us: float) -> Errors:
            if own.is_of_one_process:
                return errors_of_one_process(is_a_kernel=False)
            two_torches = (own.volume, own.torch_inode) != (other.volume, other.torch_inode)
            return errors_for(call_us, bias_percent, two_torches, own.volume != other.volume)

        times_us = process_times(own.samples_us + other.samples_us)
        call_us = self._main.row.baseline_us or statistics.median(times_us[half:])
        errors = on_the_host(call_us)
        if own.means_us and other.means_us:
            self._mean.add(wave_id, waves, own.means_us, other.means_us, errors)
        if own.timer == "launch":  # The call launches no kernel.
            self.launch.add(
                wave_id, waves, times_us[:half], times_us[half:], launch_errors(errors, call_us)
            )
            return
        if own.timer == "synchronize":
            errors = synchronizing_errors(errors)
            self.most_waves = _MORE_WAVES_IF_IT_WAITS * self._rules.max_waves
            # More waves mean more tests, so each test needs a stricter level.
            self._typical.alpha = self._alpha / _MORE_WAVES_IF_IT_WAITS
        elif own.timer in DEVICE_TIMERS:
            errors = (
                errors_of_one_process(True)
                if own.is_of_one_process
                else kernel_errors(bias_percent)
            )
        if not self._typical.row.metric:
            metric = Metric.KERNEL if own.timer in DEVICE_TIMERS else Metric.TYPICAL
            self._typical.row = replace(self._typical.row, metric=metric)
        self._typical.add(wave_id, waves, times_us[:half], times_us[half:], errors)
        if own.launches_us and other.launches_us:
            launches_us = process_times(own.launches_us + other.launches_us)
            launch_us = self.launch.row.baseline_us or statistics.median(launches_us[half:])
            if not self.launch.row.wave_ids:
                hidden = round(_KERNELS_SHARE_PERCENT * call_us / launch_us, -1)
                threshold = max(self.launch.row.threshold_percent, hidden)
                self.launch.row = replace(self.launch.row, threshold_percent=threshold)
            errors = launch_errors(on_the_host(launch_us), launch_us)
            self.launch.add(wave_id, waves, launches_us[:half], launches_us[half:], errors)


def _are_of_one_generation(*wave_ids: str) -> bool:
    return len({*generations_of(wave_ids)}) == 1


def _words(failure: Measurement) -> str:
    return f"{failure.status}: {failure.error}"
