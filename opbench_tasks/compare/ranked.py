"""Turns the contests between variants into the rows of a ranking."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from scipy.special import stdtrit

from opbench_probe.messages.checking import NO_NUMBERS, UNLIKE, Agreement
from opbench_tasks.base.cases import Case, CaseLabels
from opbench_tasks.base.verdicts import COMPARED, OutputCheck, Reason, Status, Verdict
from opbench_tasks.base.wording import microseconds
from opbench_tasks.compare.agreement import fault_in_words
from opbench_tasks.compare.contest import Contest
from opbench_tasks.compare.errors import TIME_BY_PROCESS
from opbench_tasks.compare.overall import Z_95, geometric_mean
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.spread import median_us

_OF_AN_AGREEMENT = "largest_error", "relative_error", "tolerance", "passing_tolerance"
_WRONG_ELSEWHERE = "this variant is wrong in another case"


@dataclass(frozen=True, kw_only=True)
class Ranked(CaseLabels):
    """One row of `opbench rank`. Its `case_name` does not include the variant."""

    variant: str
    reference: str
    verdict: Verdict
    reason: str | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    time_us: float | None = None
    time_low_us: float | None = None
    time_high_us: float | None = None
    timer: str | None = None  # The timer that measured `time_us`.
    output_check: OutputCheck | None = None
    output_change: str | None = None
    output_gap: str | None = None  # Why the outputs could not be checked, if they could not.
    largest_error: float | None = None
    relative_error: float | None = None  # The error's norm divided by the reference's norm.
    tolerance: float | None = None  # The tolerance that the user set.
    passing_tolerance: float | None = None  # A tolerance under which a wrong variant would pass.
    peak_bytes: int | None = None
    bytes_moved: int | None = None  # The size of the reference's inputs and results.
    params: dict[str, str]


def ranked_rows(contests: Sequence[Contest], has_modes: bool, if_untimed: str) -> list[Ranked]:
    rows = [row for contest in contests for row in rows_of(contest, has_modes, if_untimed)]
    return never_faster_if_wrong([*rows, *without_backward(rows)])


def fastest_right(rows: Sequence[Ranked]) -> str | None:
    """Return the variant with the lowest geometric mean ratio among one operator's rows.

    A variant that is wrong or fails in any case is not eligible. Neither is one whose outputs were
    not checked, unless the reference returns no numbers to compare with.
    """
    means = {}
    for variant in dict.fromkeys(row.variant for row in rows):
        own = [row for row in rows if row.variant == variant]
        if all(map(_may_be_right, own)) and (mean := geometric_mean(own)):
            means[variant] = mean.ratio
    return min(means, key=means.__getitem__, default=None)


def _may_be_right(row: Ranked) -> bool:
    if row.verdict in (Verdict.WRONG, Verdict.FAILED):
        return False
    is_checked = row.output_check in (OutputCheck.SAME, OutputCheck.FORM_ONLY)
    return (
        is_checked or not row.ratio or row.variant == row.reference or row.output_gap == NO_NUMBERS
    )


def rows_of(contest: Contest, has_modes: bool, if_untimed: str) -> Iterator[Ranked]:
    """Yield one row for each variant in the contest.

    `if_untimed` is the reason to give for a variant that was never timed. With `has_modes`, each
    variant's label includes its mode.
    """
    reference = contest.checked.get(contest.reference.case_id)
    # A machine's speed drifts, so times are taken only from the waves that every variant was in.
    waves = min((len(own) for own in contest.timed.values() if own), default=0)
    for case in contest.cases:
        found = _outcome(contest, case, if_untimed)
        if checked := contest.checked.get(case.case_id):
            found |= {"peak_bytes": checked.peak_bytes, **_of_its_check(checked.against_reference)}
            found["bytes_moved"] = (reference or checked).footprint_bytes or None
        if (
            found["verdict"] in (*COMPARED, Verdict.REFERENCE, Verdict.WRONG)
            and contest.timed[case.case_id]
        ):
            found |= _time_of(contest.timed[case.case_id][:waves])
        found |= case.labels() | {"case_name": case.shared_name}
        yield Ranked(
            variant=_label(case, has_modes),
            reference=_label(contest.reference, has_modes),
            params={name: value for name, value in case.params.items() if name != "variant"},
            **found,
        )


def _of_its_check(found: Agreement | None) -> dict[str, Any]:
    if not found:
        return {}
    words = found.words and fault_in_words(found)
    figures = {name: getattr(found, name) for name in _OF_AN_AGREEMENT}
    figures["output_gap"] = (
        UNLIKE if found.is_own_fault and found.cause == NO_NUMBERS else found.cause
    )
    return {"output_check": OutputCheck(found.output_check), "output_change": words, **figures}


def _outcome(contest: Contest, case: Case, if_untimed: str) -> dict[str, Any]:
    """Return the fields of a variant's row that give its verdict, its reason and any ratio."""
    key, reference = case.case_id, contest.reference.case_id
    if ended := contest.ended.get(key):
        # A variant that runs out of memory where the reference does not has failed.
        is_too_large = ended.skip_reason == Reason.TOO_LARGE and reference not in contest.ended
        if ended.status == Status.SKIPPED and not is_too_large:
            return {"verdict": Verdict.SKIPPED, "reason": ended.error}
        how = "the variant fails intermittently: " if contest.timed[key] else ""
        return {"verdict": Verdict.FAILED, "reason": f"{how}{ended.status}: {ended.error}"}
    if ended := contest.ended.get(reference):
        why = ended.error if ended.status == Status.SKIPPED else "the reference fails"
        return {"verdict": Verdict.SKIPPED, "reason": why}
    if contest.is_wrong(case):
        return {"verdict": Verdict.WRONG}
    if not contest.timed[key]:
        why = contest.disturbed[key].error if key in contest.disturbed else if_untimed
        return {"verdict": Verdict.INCONCLUSIVE, "reason": why}
    if key == reference:
        return {"verdict": Verdict.REFERENCE, "ratio": 1.0}
    row = contest.trials[key].result
    notes = [row.reason, _timer_note(*contest.by_another_timer.get(key, (None, None)))]
    figures = {name: getattr(row, name) for name in ("verdict", "ratio", "ratio_low", "ratio_high")}
    return figures | {"reason": "; ".join(filter(None, notes)) or None}


def _timer_note(own: Measurement | None, reference: Measurement | None) -> str | None:
    if not (own and reference):
        return None
    now, was = (microseconds(median_us(one.samples_us or [])) for one in (own, reference))
    return (
        f"the ratio was measured with the timer {own.timer}, which works for both variants: {now} "
        f"against {was}"
    )


def _label(case: Case, has_modes: bool) -> str:
    return ", ".join(filter(None, [case.variant, case.mode if has_modes else ""]))


def _time_of(waves: Sequence[Measurement]) -> dict[str, Any]:
    """Return a variant's typical time, its timer, and a 95% interval for the time.

    Only the processes of one wave count as independent samples, so further waves hardly narrow the
    interval.
    """
    logs = [math.log(statistics.median(own)) for wave in waves for own in wave.samples_us or ()]
    apart, time_us = len(waves[0].samples_us or ()), math.exp(statistics.median(logs))
    found = {"time_us": time_us, "timer": waves[0].timer}
    if apart < 2:
        return found
    seen = stdtrit(len(logs) - 1, 0.975) * statistics.stdev(logs) / apart**0.5
    margin = math.exp(math.hypot(seen, Z_95 * TIME_BY_PROCESS if waves[0].is_of_one_process else 0))
    return found | {"time_low_us": time_us / margin, "time_high_us": time_us * margin}


def never_faster_if_wrong(rows: list[Ranked]) -> list[Ranked]:
    wrong = {(row.op, row.variant) for row in rows if row.verdict == Verdict.WRONG}
    unsaid: dict[str, Any] = dict.fromkeys(["ratio", "ratio_low", "ratio_high"])
    return [
        replace(row, verdict=Verdict.WRONG, reason=_WRONG_ELSEWHERE, **unsaid)
        if (row.op, row.variant) in wrong and row.verdict in COMPARED
        else row
        for row in rows
    ]


def without_backward(rows: list[Ranked]) -> list[Ranked]:
    """Return a `skipped` backward row for each variant that has no backward where another does."""
    have = {(row.case_name, row.variant) for row in rows if row.direction == "backward"}
    shared = {name for name, _ in have}
    lacking = (r for r in rows if r.case_name in shared and (r.case_name, r.variant) not in have)
    return [
        Ranked(
            **replace(row, direction="backward").labels(),
            variant=row.variant,
            reference=row.reference,
            params=row.params,
            verdict=Verdict.SKIPPED,
            reason=f"the result of {row.variant} needs no gradient, so it has no backward",
        )
        for row in lacking
    ]
