"""Screens results against the ones before them in their series. Pure: no store, no clock."""

import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from opbench_tasks.base.verdicts import Status, Verdict
from opbench_tasks.report.judgement import Judgement, unconfirmed
from opbench_tasks.track.pool_run import Result
from opbench_tasks.track.series import Series

_CONFIDENCE = 0.99


def screen(
    pairs: Sequence[tuple[Result, Series | Result | None]], threshold: float
) -> list[Judgement]:
    """Judge each result. `slower` and `faster` are suspects: nothing was timed side by side.

    Either needs the whole interval past the threshold, a fraction such as 0.1. The interval
    covers the spread between processes and the change in the machine's own speed.
    """
    margins = _margins([(now.processes_us, was.processes_us if was else []) for now, was in pairs])
    return [_judge(*pair, margins.get(number), threshold) for number, pair in enumerate(pairs)]


def _judge(
    now: Result, before: Series | Result | None, margin: float | None, threshold: float
) -> Judgement:
    has_failed = before and before.status != Status.OK
    if now.status == Status.SKIPPED:
        return Judgement(Verdict.SKIPPED)
    if now.status != Status.OK:
        return Judgement(Verdict.STILL_FAILING if has_failed else Verdict.NEWLY_FAILING)
    if before is None or has_failed:
        return Judgement(Verdict.FIXED if has_failed else Verdict.NEW)
    assert now.median_us and before.median_us
    ratio = now.median_us / before.median_us
    if margin is None:
        return Judgement(Verdict.INCONCLUSIVE, ratio)
    return unconfirmed(ratio, margin, (now.control_us or 1) / (before.control_us or 1), threshold)


def _margins(pairs: Sequence[tuple[list[float], list[float]]]) -> dict[int, float]:
    """Return, by position, half of Welch's interval as a factor. It takes two processes a side."""
    by_shape, margins = defaultdict(list), dict[int, float]()
    for number, (one, two) in enumerate(pairs):
        if min(len(one), len(two)) > 1:
            by_shape[len(one), len(two)].append(number)
    for numbers in by_shape.values():  # A call for each pair would take a large run half a minute.
        from scipy.stats import ttest_ind  # Importing it takes a second, which a first run saves.

        one_us, two_us = zip(*(pairs[number] for number in numbers), strict=True)
        with warnings.catch_warnings(action="ignore"):  # Of processes that took the very same time.
            test = ttest_ind(np.log(one_us), np.log(two_us), axis=1, equal_var=False)
            low, high = test.confidence_interval(_CONFIDENCE)
        margins |= zip(numbers, np.exp((high - low) / 2).tolist(), strict=True)
    return margins
