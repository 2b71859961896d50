"""Adds waves of fresh probes until every case has its verdict or the budget is spent."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

from opbench_tasks.base.progress import CaseProgress
from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import open_wave


def settle(
    trials: Sequence[Trial],
    sides: Sequence[Target],
    timing: Timing,
    rules: Rules,
    between_cases: Callable[[], None] = lambda: None,
    shown: bool = True,
) -> None:
    """Decide the trials. `sides` is the candidate and any baseline. Each gets a first wave."""
    budget = _Budget(rules, trials)
    while due := budget.next_wave():
        number = min(trial.result.waves for trial in due)
        with ExitStack() as stack:
            wave = stack.enter_context(open_wave(sides, timing))
            title = f"Wave {number + 1} of at most {rules.max_waves}"
            progress = stack.enter_context(closing(CaseProgress(title, len(due), shown)))
            wave.sides(timing.processes)  # Their start is no part of the first case's time.
            for trial in filter(budget.allows, due):
                started = time.monotonic()
                inspect = len(sides) > 1 and trial.side_effects.open
                trial.add(wave.id, *wave.measure(trial.case, trial.effort, inspect))
                duration_s = time.monotonic() - started
                budget.spend(trial, duration_s)
                progress.advance(duration_s)
                between_cases()
    for trial in trials:
        if trial.undecided and trial.result.waves < rules.max_waves:
            why = trial.result.reason or "its output or its memory may have changed"
            trial.close(Verdict.INCONCLUSIVE, f"{why}; compare.budget_s is spent")


class _Budget:
    """Shares out the time for the waves after the first. Suspects have the first claim on it."""

    def __init__(self, rules: Rules, trials: Sequence[Trial]) -> None:
        self._rules, self._trials, self._left_s = rules, trials, rules.budget_s
        self._durations_s: dict[Trial, float] = {}  # Of each one's last wave.
        self._suspects: list[Trial] = []

    def next_wave(self) -> list[Trial]:
        """List the trials that are due: the suspects, and then the largest slowdowns."""
        most = self._rules.max_waves
        due = [trial for trial in self._trials if trial.undecided and trial.result.waves < most]
        self._suspects = [trial for trial in due if trial.is_suspect]
        due.sort(key=lambda trial: (not trial.is_suspect, -(trial.result.ratio or float("inf"))))
        return list(filter(self.allows, due))

    def allows(self, trial: Trial) -> bool:
        if not trial.result.waves:
            return True
        return self._left_s > (0 if trial.is_suspect else self._claimed_s())

    def spend(self, trial: Trial, duration_s: float) -> None:
        self._durations_s[trial] = duration_s
        self._left_s -= duration_s if trial.result.waves > 1 else 0

    def _claimed_s(self) -> float:
        """Return what the suspects would take, if each needed every wave that it may have."""
        return sum(
            self._durations_s.get(trial, 0) * (self._rules.max_waves - trial.result.waves)
            for trial in self._suspects
            if trial.is_suspect
        )
