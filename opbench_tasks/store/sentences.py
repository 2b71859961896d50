"""Recovers the facts that earlier releases stored only inside English sentences.

This is the only code that parses such a sentence, and its patterns must match the stored text.
Those releases had no table `metrics`. So if a case's launch decided its verdict, the kernel's ratio
is known only as the rounded percentage in the sentence, and has no interval.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opbench_tasks.base.verdicts import COMPARED, Reason, Verdict
from opbench_tasks.compare.metrics import Metric, MetricResult

_FIGURES = "ratio", "ratio_low", "ratio_high", "p_value", "threshold_percent"
_TIMES = "baseline_us", "candidate_us"
_KERNEL_OR_LAUNCH = re.compile(rf"(kernel|launch) time is ({'|'.join(COMPARED)}) \(([-+][\d.]+)%\)")
_FIRST_CALL = re.compile(r"(?:^|; )its first call took ([\d,.]+) µs before, ([\d,.]+) µs after")
_RATIO_IS_OF_THE_MEAN = "the ratio is the mean's"
_LEAST_MARGIN, _LEAST_RATIO = 1.02, 0.005
_INCONCLUSIVE_REASONS = {
    r"the candidate failed in (\d+) of \1 waves": Reason.CANDIDATE_FAILS,
    r"the candidate failed in": Reason.CANDIDATE_FAILS_SOMETIMES,
    r"the baseline failed in": Reason.BASELINE_FAILS,
    r".*compare\.budget_s is spent": Reason.BUDGET_SPENT,
    r"one process": Reason.ONE_PROCESS,
    r"a suspect, but": Reason.NOT_CONFIRMED,
    r"too near": Reason.NEAR_THRESHOLD,
    r"too noisy": Reason.TOO_NOISY,
    r"other work shared": Reason.SHARED_CORES,
    r"the GPU|another process uses": Reason.GPU_DISTURBED,
}
_BY_VERDICT = {
    Verdict.CANDIDATE_FAILED: Reason.CANDIDATE_FAILS,
    Verdict.BASELINE_FAILED: Reason.BASELINE_FAILS,
    Verdict.BOTH_FAILED: Reason.BOTH_FAIL,
    Verdict.SKIPPED: Reason.UNSUPPORTED,
    Verdict.NO_BASELINE: Reason.BUILD_UNAVAILABLE,
}


def doubts_its_baseline(what: str) -> bool:
    """Return whether a stored headline says that a baseline may have run the candidate's code."""
    return what == "a baseline may have run new code"


def reason_code_in(verdict: Verdict, sentence: str) -> Reason | None:
    """Return the reason code of a comparison that was stored with only a sentence."""
    if verdict == Verdict.INCONCLUSIVE:
        return next(
            (code for text, code in _INCONCLUSIVE_REASONS.items() if re.match(text, sentence)), None
        )
    if verdict == Verdict.NO_BASELINE and sentence.startswith("an earlier build has been replaced"):
        return Reason.BUILD_REPLACED
    return _BY_VERDICT.get(verdict)


def metrics_in(row: Mapping[str, Any]) -> tuple[Metric | None, tuple[MetricResult, ...]]:
    """Return the deciding metric and every metric's result, for a comparison or an alert's case."""
    if not row["ratio"]:
        return None, ()
    sentence = row["reason"] or ""
    figures: dict[str, Any] = {name: row.get(name) for name in _FIGURES + _TIMES}
    results = [
        MetricResult(metric=Metric(name), verdict=Verdict(said), ratio=1 + float(change) / 100)
        for name, said, change in _KERNEL_OR_LAUNCH.findall(sentence)
    ]
    if results:
        deciding = min(results, key=lambda result: abs(result.ratio - row["ratio"])).metric
        results = [
            replace(one, **figures) if one.metric == deciding else _with_borrowed_interval(one, row)
            for one in results
        ]
    else:
        usual = Metric.TYPICAL if row["device"] == "cpu" else Metric.KERNEL
        deciding = Metric.MEAN if _RATIO_IS_OF_THE_MEAN in sentence else usual
        results = [MetricResult(metric=deciding, verdict=row["verdict"], **figures)]
    if found := _FIRST_CALL.search(sentence):
        was_us, now_us = (float(text.replace(",", "")) for text in found.groups())
        first = MetricResult(metric=Metric.FIRST_CALL, verdict=Verdict.SLOWER)
        results.append(
            replace(first, ratio=now_us / was_us, baseline_us=was_us, candidate_us=now_us)
        )
    return deciding, tuple(results)


def _with_borrowed_interval(result: MetricResult, row: Mapping[str, Any]) -> MetricResult:
    """Give a result an interval as wide as that of the deciding metric, and at least ±2%."""
    if not (row["ratio_low"] and row["ratio_high"]):
        return result
    ratio = max(result.ratio or 0, _LEAST_RATIO)
    margin = max((row["ratio_high"] / row["ratio_low"]) ** 0.5, _LEAST_MARGIN)
    return replace(result, ratio=ratio, ratio_low=ratio / margin, ratio_high=ratio * margin)
