"""Times further waves until every case has a verdict or the time budget is spent."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

from opbench_tasks.base.progress import CaseProgress
from opbench_tasks.base.verdicts import FAILURES, Reason, Verdict
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.shared_launches import SharedLaunches, shared_launches
from opbench_tasks.compare.step import StepTrial
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.job import Job, isolation_key_of
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import Wave, open_wave

# If a wave's short calls take longer than this in total, restarting the interpreters is worthwhile.
_START_S = 5


def settle(
    trials: Sequence[Trial],
    sides: Sequence[Target],
    timing: Timing,
    rules: Rules,
    between_cases: Callable[[], None] = lambda: None,
    shown: bool = True,
    steps: Sequence[StepTrial] = (),
) -> None:
    """Time the trials in waves until each is decided or the budget is spent.

    The trials are updated in place. `sides` holds the candidate and, optionally, the baseline.
    Every open trial gets a first wave, whatever the budget.
    """
    budget = _Budget(rules, trials)
    with ExitStack() as stack:
        opened = functools.cache(lambda: stack.enter_context(open_wave(sides, timing)))
        while due := budget.next_wave():
            due = _begin_wave(opened(), due, budget)
            first = min(due, key=lambda trial: trial.result.waves)
            title = f"Wave {first.result.waves + 1} of at most {first.most_waves}"
            with closing(CaseProgress(title, len(due), shown)) as progress:
                for _ in _time_wave(opened(), due, len(sides) > 1, budget):
                    progress.advance()
                    between_cases()
            for step in steps:
                step.steer()
        for launches in shared_launches(trials, rules):
            while launches.can_go_on and budget.left_s > 0:
                _time_launches(opened(), launches, budget, between_cases)
            launches.update_trials()
    for trial in trials:
        if trial.can_go_on and not trial.has_its_verdict:
            why = trial.result.reason or "the case's output or peak memory may have changed"
            is_failing = trial.result.reason_code in FAILURES
            code = trial.result.reason_code if is_failing else Reason.BUDGET_SPENT
            trial.close(Verdict.INCONCLUSIVE, code, f"{why}; compare.budget_s is spent")


def _begin_wave(wave: Wave, due: list[Trial], budget: "_Budget") -> list[Trial]:
    """Renew the wave, restarting the interpreters if needed, and return the trials to time in it.

    Accelerator cases go first, one file at a time, because a process that holds a device is slow to
    start and serves only one file.
    """
    going = [trial for trial in due if not trial.needs_other_interpreters(wave.id)]
    if on_devices := [trial for trial in going if trial.case.device != "cpu"]:
        first = max(on_devices, key=lambda trial: wave.has_probes_for(trial.next_job()))
        wave.renew(interpreters=False, on_devices=True)
        return [
            trial
            for trial in on_devices
            if isolation_key_of(trial.case.file) == isolation_key_of(first.case.file)
        ]
    are_new = _needs_interpreters(due, going, budget)
    wave.renew(interpreters=are_new)
    if are_new and any(trial.case.device != "cpu" for trial in due):
        return _begin_wave(wave, due, budget)
    return due if are_new else going


def _time_launches(
    wave: Wave, launches: SharedLaunches, budget: "_Budget", between_cases: Callable[[], None]
) -> None:
    started_s, measured = time.monotonic(), []
    wave.renew(interpreters=launches.needs_other_interpreters(wave.id), on_devices=True)
    jobs = [Job(one.case, inspect=False, baseline=one.baseline_case) for one in launches.trials]
    with closing(wave.measure_each(jobs)) as ended:
        for timed in ended:
            measured.append(timed.measurements)
            between_cases()
    launches.add(wave.id, measured)
    budget.left_s -= time.monotonic() - started_s


def _needs_interpreters(due: list[Trial], going: list[Trial], budget: "_Budget") -> bool:
    """Return whether to restart the interpreters before the next wave.

    `going` are the `due` trials that do not need a restart. A restart takes seconds, so it happens
    only if half the trials need it, if a suspect does, or if the wave is long enough to be worth
    it.
    """
    if 2 * len(going) <= len(due) or any(trial.is_suspect for trial in {*due} - {*going}):
        return True
    return sum(budget.durations_s.get(trial, 0) for trial in due if trial.is_small) > _START_S


def _time_wave(wave: Wave, due: list[Trial], paired: bool, budget: "_Budget") -> Iterator[None]:
    jobs = {t.next_job() if paired else replace(t.next_job(), inspect=False): t for t in due}
    last_s = time.monotonic()
    with closing(wave.measure_each([*jobs], lambda job: budget.allows(jobs[job]))) as ended:
        for job, measurements, duration_s in ended:
            jobs[job].add(wave.id, *measurements)
            # With parallel lanes, a case is charged only for the time since the previous case
            # ended.
            budget.spend(jobs[job], min(duration_s, time.monotonic() - last_s))
            last_s = time.monotonic()
            yield


class _Budget:
    """Shares out the time for the waves after the first, giving priority to suspected slowdowns."""

    def __init__(self, rules: Rules, trials: Sequence[Trial]) -> None:
        self._trials, self.left_s = trials, rules.budget_s
        self._share_s = rules.budget_s / max(1, len(trials))
        self.durations_s: dict[Trial, float] = {}  # The duration of each trial's latest wave.
        self._claims_s: dict[Trial, float] = {}
        self._claimed_s = 0.0  # The total time that is set aside for suspects and untimed trials.

    def next_wave(self) -> list[Trial]:
        """List the trials that get another wave: suspects first, then by decreasing slowdown."""
        due = [trial for trial in self._trials if trial.can_go_on]
        self._claims_s = {trial: self._claim_s(trial) for trial in due}
        self._claimed_s = sum(self._claims_s.values())
        due.sort(key=lambda trial: (not trial.is_suspect, -(trial.result.ratio or float("inf"))))
        return list(filter(self.allows, due))

    def allows(self, trial: Trial) -> bool:
        if not trial.result.waves:
            return True
        return self.left_s > (0 if trial.is_suspect else self._claimed_s)

    def spend(self, trial: Trial, duration_s: float) -> None:
        self.durations_s[trial] = duration_s
        self.left_s -= duration_s if trial.result.waves > 1 else 0
        claim_s = self._claim_s(trial)
        self._claimed_s += claim_s - self._claims_s[trial]
        self._claims_s[trial] = claim_s

    def _claim_s(self, trial: Trial) -> float:
        """Return the time to set aside for a trial.

        A suspect gets enough for all its remaining waves. A trial that has not been timed may turn
        out to be a suspect, so it gets an equal share of the budget. Other trials get none.
        """
        if not trial.result.waves:
            return self._share_s
        waves_left = trial.most_waves - trial.result.waves
        return self.durations_s.get(trial, 0) * waves_left if trial.is_suspect else 0
