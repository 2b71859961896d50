"""Investigates a changed case: what differs, how it scales, and how to reproduce it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opbench_probe.messages.explaining import Record, Recording
from opbench_tasks.base.cases import Case
from opbench_tasks.base.verdicts import Reason, Verdict
from opbench_tasks.base.wording import case_title
from opbench_tasks.cause.differences import differences
from opbench_tasks.cause.growth import AddedTime, Cost, Growth, growth
from opbench_tasks.cause.profiles import Profiles, profile
from opbench_tasks.cause.reproducer import write_script
from opbench_tasks.cause.subject import EFFORT
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.metrics import Metric, slower_on_the_device
from opbench_tasks.compare.rules import Rules
from opbench_tasks.compare.trial import Trial
from opbench_tasks.measure.job import BASELINE, BUILT_IN, isolation_key_of
from opbench_tasks.measure.measurement import Measurement
from opbench_tasks.measure.probe import ProbeFailure
from opbench_tasks.measure.target import Target
from opbench_tasks.measure.timing import Timing
from opbench_tasks.measure.wave import Wave, open_wave
from opbench_tasks.summary.times import change_in_words
from opbench_tasks.track.alerts import AlertKind, kind_of

_MOST_LEADS = 3


@dataclass
class Inquiry:
    case: Case
    row: Comparison
    profiles: Profiles | None = None
    differences: list[str] = field(default_factory=list)
    growth: Growth | None = None
    script: str | None = None
    # Whether the script shows the change, or why there is no script.
    script_note: str | None = None

    @property
    def kind(self) -> AlertKind:
        return kind_of(self.row) or AlertKind.SLOWER

    def leads(self) -> list[str]:
        known = [str(self.growth)] if self.growth and self.growth.cost != Cost.UNKNOWN else []
        return self.differences[: _MOST_LEADS - len(known)] + known


def inquire(
    inquiries: Sequence[Inquiry],
    sides: Sequence[Target],
    timing: Timing,
    traces: Sequence[Path] = (),
    budget_s: float = float("inf"),
) -> None:
    """Add profiles, scaling and a reproducer script to each inquiry, in place.

    No further inquiry is started after `budget_s`. `sides` holds the candidate and then the
    baseline.
    """
    deadline, recorded = time.monotonic() + budget_s, []
    with open_wave(sides, timing) as wave:
        for inquiry in inquiries:
            if time.monotonic() > deadline:
                break
            if inquiry.kind != AlertKind.FAILING:
                _profile(inquiry, wave, sides, timing, traces)
            if inquiry.row.verdict == Verdict.SLOWER:
                inquiry.growth = _growth(inquiry, wave)
            try:  # Record on the baseline, since the candidate may fail.
                recorded.append((inquiry, recorded_lines(inquiry.case, wave)))
            except ProbeFailure as failure:
                inquiry.script_note = f"No script can be written: {failure}"
    # Fresh probes, so that scripts cannot rely on what a benchmark file has imported.
    with open_wave(sides, timing) as wave:
        for inquiry, lines in recorded:
            _write_and_try(inquiry, lines, wave)


def recorded_lines(case: Case, wave: Wave) -> Recording:
    """Record the case on the baseline as lines of Python, for a reproducer script.

    For a user's benchmark, lines that call the user's libraries are preferred to plain torch calls,
    since only they can show a change in a library's Python code.
    """
    if isolation_key_of(case.file) != BUILT_IN:
        with suppress(ProbeFailure):
            return wave.ask_baseline(Record(case.address, with_libraries=True))
    return wave.ask_baseline(Record(case.address))


def _profile(
    inquiry: Inquiry, wave: Wave, sides: Sequence[Target], timing: Timing, traces: Sequence[Path]
) -> None:
    try:
        found = profile(wave, inquiry.case, timing, traces)
    except ProbeFailure as failure:
        wave.close()
        inquiry.differences = [f"The case cannot be profiled: {failure}"]
        return
    for settings, target in zip(found.configuration, reversed(sides), strict=True):
        settings.update({f"${name}": value for name, value in target.env.items()})
    row, inquiry.profiles = inquiry.row, found
    inquiry.differences = differences(found, (row.candidate_us or 0) - (row.baseline_us or 0))


def _growth(inquiry: Inquiry, wave: Wave) -> Growth:
    def added(row: Comparison, baseline_us: float, timed: Measurement) -> AddedTime:
        return AddedTime.of(row, baseline_us, timed.inputs or "", timed.input_elements or [])

    for which in "all", "first":
        row, resized = _time(wave, inquiry.case, resize=which)
        if row.baseline_us:
            # The ratio at the original size is known, but that size is timed again, since the
            # machine's speed may have changed.
            now, own = _time(wave, inquiry.case)
            if resized.input_elements != own.input_elements and now.baseline_us:
                here = added(inquiry.row, now.baseline_us, own)
                return growth(here, added(row, row.baseline_us, resized))
    return Growth()


def _write_and_try(inquiry: Inquiry, lines: Recording, wave: Wave) -> None:
    case, row = inquiry.case, inquiry.row
    how: dict[str, Any] = {"kind": inquiry.kind, "call_us": row.baseline_us or 1}
    how["threads"] = wave.lane.threads_and_cores(case)[0]
    if case.device != "cpu":
        how["timer"] = wave.measure(case, 1, False)[BASELINE].timer
        how["is_the_launch"] = slower_on_the_device(row.metrics) == [Metric.LAUNCH]
    tried, _ = _time(wave, replace(case, mode="eager"), script=write_script(case, lines, **how))
    fails_in_the_baseline = tried.reason_code in (Reason.BASELINE_FAILS, Reason.BOTH_FAIL)
    if fails_in_the_baseline or tried.verdict == Verdict.SKIPPED:
        note = f"This script needs more than torch, such as an import: {tried.reason}"
    elif inquiry.kind == AlertKind.FAILING:
        fails = tried.reason_code == Reason.CANDIDATE_FAILS
        note = f"This script {'fails too' if fails else 'does not fail'} in the new build"
    elif row.verdict == Verdict.SLOWER and tried.ratio:
        shown = tried.ratio > (row.ratio or 1) ** 0.5 and (tried.ratio_low or tried.ratio) > 1
        note = f"This script {'shows' if shown else 'does not show'} the slowdown"
        note += f": {change_in_words(tried)}"
    else:
        note = "This script runs in both builds" if tried.ratio else str(tried.reason)
    notes = [f"{case_title(vars(case))}: {change_in_words(row)}", note]
    inquiry.script, inquiry.script_note = write_script(case, lines, **how, notes=notes), note


def _time(wave: Wave, case: Case, **instead: str) -> tuple[Comparison, Measurement]:
    """Time the case in one wave, and return the comparison and the candidate's measurement."""
    trial, found = Trial(case, Rules(), 1), wave.measure(case, EFFORT, False, **instead)
    trial.add(wave.id, *found)
    return trial.result, found[0]
