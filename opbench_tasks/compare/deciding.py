"""Chooses the metric that decides a case's verdict, and mentions the others in its reason."""

from collections.abc import Mapping
from dataclasses import replace

from opbench_tasks.base.verdicts import CHANGED, Verdict
from opbench_tasks.base.wording import microseconds, percent
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.metrics import Metric

_MOST_TELLING_FIRST = Verdict.SLOWER, Verdict.INCONCLUSIVE, Verdict.FASTER, Verdict.SAME


def deciding_row(rows: Mapping[Metric, Comparison]) -> Comparison:
    """Given one comparison for each timed metric, return the one that decides the case's verdict.

    Between kernel and launch, the order of priority is slower, inconclusive, faster, same. The
    returned row's reason describes both.
    """
    work = rows.get(Metric.TYPICAL) or rows.get(Metric.KERNEL)
    launch, mean = rows.get(Metric.LAUNCH), rows.get(Metric.MEAN)
    if work and not launch:
        return _typical_or_mean(work, mean)
    assert launch
    if not work:
        row = _typical_or_mean(launch, mean)
        return with_note(row, f"{_in_words(Metric.LAUNCH, row)}, it launches no kernel")
    work = _typical_or_mean(work, mean)
    row = min(work, launch, key=lambda r: (_MOST_TELLING_FIRST.index(r.verdict), not r.is_suspect))
    return with_note(row, f"{_in_words(Metric.KERNEL, work)}, {_in_words(Metric.LAUNCH, launch)}")


def with_note(row: Comparison, note: str) -> Comparison:
    return replace(row, reason="; ".join(filter(None, [row.reason, note])))


def _typical_or_mean(typical: Comparison, mean: Comparison | None) -> Comparison:
    """Choose between the comparisons of the typical call and of the mean call.

    The mean wins if its verdict differs and is not `same`, except that an inconclusive mean does
    not override a slower typical call.
    """
    if not mean or mean.verdict in (typical.verdict, Verdict.SAME):
        return typical
    if mean.verdict not in CHANGED and typical.verdict == Verdict.SLOWER:
        return typical
    times = (microseconds(time_us or 0) for time_us in (typical.baseline_us, typical.candidate_us))
    note = "the ratio is the mean's, since some calls pause; a typical one took {} before, {} after"
    return with_note(mean, note.format(*times))


def _in_words(metric: Metric, row: Comparison) -> str:
    return f"{metric} time is {row.verdict} ({percent(row.ratio or 1)})"
