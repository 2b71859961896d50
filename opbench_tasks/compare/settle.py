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
    spent_s = 0.0
    for number in range(rules.max_waves):
        due = [trial for trial in trials if trial.undecided and trial.result.waves == number]
        if not due or spent_s > rules.budget_s:
            continue
        # If the budget runs out, it has gone to the largest slowdowns.
        due.sort(key=lambda trial: -(trial.result.ratio or float("inf")))
        with ExitStack() as stack:
            wave = stack.enter_context(open_wave(sides, timing))
            title = f"Wave {number + 1} of at most {rules.max_waves}"
            progress = stack.enter_context(closing(CaseProgress(title, len(due), shown)))
            wave.sides(timing.processes)  # Their start is no part of the first case's time.
            for trial in due:
                if spent_s > rules.budget_s:
                    break
                started = time.monotonic()
                inspect = len(sides) > 1 and trial.side_effects.open
                trial.add(wave.id, *wave.measure(trial.case, trial.effort, inspect))
                duration_s = time.monotonic() - started
                spent_s += duration_s if number else 0
                progress.advance(duration_s)
                between_cases()
    for trial in trials:
        if trial.undecided and trial.result.waves < rules.max_waves:
            why = trial.result.reason or "its output or its memory may have changed"
            trial.close(Verdict.INCONCLUSIVE, f"{why}; compare.budget_s is spent")
