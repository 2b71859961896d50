"""The rows of a ranking, from its trials. Pure."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace

from scipy.special import stdtrit

from opbench_tasks.base.cases import Case, CaseLabels
from opbench_tasks.base.verdicts import COMPARED, Reason, Verdict
from opbench_tasks.compare.estimate import Processes
from opbench_tasks.compare.variant_trial import VariantTrial
from opbench_tasks.measure.outputs import OutputCheck

_WRONG_ELSEWHERE = "it is wrong in another case"


@dataclass(frozen=True, kw_only=True)
class Ranked(CaseLabels):
    """One row of `opbench rank`. Its `case_name` is the one that the case's variants share."""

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
    output_check: OutputCheck | None = None
    output_change: str | None = None
    largest_error: float | None = None
    peak_bytes: int | None = None
    bytes_moved: int | None = None  # Those of the reference's inputs and results.
    params: dict[str, str]


def rows_of(trials: list[VariantTrial], has_modes: bool) -> Iterator[Ranked]:
    """Each variant's time is the reference's, from all its trials, times its own ratio."""
    reference = trials[0].baseline_case
    assert reference

    def row(case: Case, **found: object) -> Ranked:
        names = [_label(one, has_modes) for one in (case, reference)]
        params = {name: value for name, value in case.params.items() if name != "variant"}
        labels = case.labels() | {"case_name": case.shared_name}
        return Ranked(**labels, variant=names[0], reference=names[1], params=params, **found)  # type: ignore[arg-type]

    checked = next((trial.checked[1] for trial in trials if trial.checked), None)
    moved = {"bytes_moved": checked.footprint_bytes or None} if checked else {}
    waves = [wave for trial in trials for wave in trial.result.baseline_processes_us]
    is_alone = trials[0].case == reference
    waves += trials[0].result.candidate_processes_us if is_alone else []
    time_us, margin = _time_and_margin(waves)
    if checked and time_us:
        band = _band(time_us, margin)
        yield row(
            reference,
            verdict=Verdict.REFERENCE,
            ratio=1.0,
            peak_bytes=checked.peak_bytes,
            **band,
            **moved,
        )
    else:
        yield row(reference, **_without_a_time(trials, is_alone))
    for trial in () if is_alone else trials:
        result, own = trial.result, trial.checked and trial.checked[0]
        names = "output_check", "output_change", "largest_error", "peak_bytes"
        found = {name: getattr(own, name) for name in names} | moved if own else {}
        if result.verdict in COMPARED and result.ratio and time_us:
            found |= {name: getattr(result, name) for name in ("ratio", "ratio_low", "ratio_high")}
            own_margin = _time_and_margin(result.candidate_processes_us)[1]
            found |= _band(time_us * result.ratio, own_margin)
        verdict, reason = _as_a_variants(result.verdict), result.reason
        if result.verdict == Verdict.BASELINE_FAILED:
            reason = "the reference fails"
        elif result.reason_code == Reason.CANDIDATE_FAILS_SOMETIMES:
            verdict = Verdict.FAILED
            reason = f"it fails now and then: {trial.first_failure('candidate')}"
        elif result.reason_code in (Reason.CANDIDATE_FAILS, Reason.BOTH_FAIL):
            verdict = Verdict.FAILED
        yield row(trial.case, verdict=verdict, reason=reason, **found)


def _label(case: Case, has_modes: bool) -> str:
    return ", ".join(filter(None, [case.variant, case.mode if has_modes else ""]))


def _as_a_variants(verdict: Verdict) -> Verdict:
    if verdict in (Verdict.CANDIDATE_FAILED, Verdict.BOTH_FAILED):
        return Verdict.FAILED
    return Verdict.SKIPPED if verdict == Verdict.BASELINE_FAILED else verdict


def _without_a_time(trials: list[VariantTrial], is_alone: bool) -> dict[str, object]:
    if failures := [*filter(None, (trial.first_failure("baseline") for trial in trials))]:
        return {"verdict": Verdict.FAILED, "reason": failures[0]}
    result = trials[0].result
    if is_alone or result.verdict != Verdict.CANDIDATE_FAILED:
        return {"verdict": _as_a_variants(result.verdict), "reason": result.reason}
    return {"verdict": Verdict.SKIPPED, "reason": "every other variant fails"}


def _time_and_margin(waves: Processes) -> tuple[float | None, float | None]:
    """Return the typical time, and its 95% margin as a factor. Only interpreters count apart."""
    logs = [math.log(time_us) for wave in waves for time_us in wave]
    if not logs:
        return None, None
    apart, time_us = len(waves[0]), math.exp(statistics.median(logs))
    if apart < 2:
        return time_us, None
    return time_us, math.exp(stdtrit(len(logs) - 1, 0.975) * statistics.stdev(logs) / apart**0.5)


def _band(time_us: float, margin: float | None) -> dict[str, float | None]:
    low, high = (time_us / margin, time_us * margin) if margin else (None, None)
    return {"time_us": time_us, "time_low_us": low, "time_high_us": high}


def never_faster_if_wrong(rows: list[Ranked]) -> list[Ranked]:
    wrong = {(row.op, row.variant) for row in rows if row.verdict == Verdict.WRONG}
    unsaid = dict.fromkeys(
        ["ratio", "ratio_low", "ratio_high", "time_us", "time_low_us", "time_high_us"]
    )
    return [
        replace(row, verdict=Verdict.WRONG, reason=_WRONG_ELSEWHERE, **unsaid)  # type: ignore[arg-type]
        if (row.op, row.variant) in wrong and row.verdict in COMPARED
        else row
        for row in rows
    ]


def without_backward(rows: list[Ranked]) -> list[Ranked]:
    """Make the rows of the variants that lack a backward which another one has."""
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
