"""Puts suspects into words, for the summary of a run and for that of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass

from opbench_tasks.base.cases import CaseLabels
from opbench_tasks.base.document import Line, Quoted, Section
from opbench_tasks.base.wording import case_cells, case_title, count, interval, percent
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.compare.metrics import Metric
from opbench_tasks.report.findings import Finding, RunReport
from opbench_tasks.summary.times import TimeKind, kind_of_metric, named, times_of
from opbench_tasks.track.suspects import Suspect

_MOST_WHY_CHARS = 120  # The first line cuts a longer reason. The section has all of it.


@dataclass(frozen=True)
class SuspectInWords:
    case: CaseLabels
    change: str  # Empty if the case is suspected of failing.
    interval: str
    why: str  # Why it is neither confirmed nor dismissed.
    against: str = ""  # What the change is measured against.
    times: str = ""  # Its times in this run.


def suspects_of_run(report: RunReport) -> list[SuspectInWords]:
    findings = {(f.case_id, f.testbed, f.threads): f for f in report.findings}
    return [_of_a_run(suspect, findings.get(suspect.place)) for suspect in report.suspects]


def suspect_of_comparison(row: Comparison) -> SuspectInWords:
    change = named(kind_of_metric(row.metric, vars(row)), percent(row.ratio) if row.ratio else "")
    return SuspectInWords(row, change, interval(row.ratio_low, row.ratio_high), row.reason or "")


def suspected_kind(suspect: Suspect, finding: Finding | None) -> TimeKind:
    """Say which of the case's times seems slower. `finding` is the case's in this run."""
    metric = finding.metric if finding and finding.ratio == suspect.ratio else None
    metric = Metric.LAUNCH if suspect.is_of_the_launch else metric
    return kind_of_metric(metric, vars(finding or suspect))


def measured_against(suspect: Suspect, finding: Finding | None) -> str:
    """Say what a suspect's ratio is relative to. It may have been measured some runs ago."""
    if finding and finding.baseline and finding.ratio == suspect.ratio:
        return Quoted(f"the build timed beside it, {finding.baseline}")
    if suspect.good_run:
        return f"its speed up to run {suspect.good_run}"
    return f"the build that run {suspect.since_run} timed beside it"


def suspects_in_brief(suspects: Sequence[SuspectInWords]) -> Line:
    """Count the suspects, and name the first with its change and the reason that it is open."""
    if not suspects:
        return ()
    first, why = suspects[0], suspects[0].why
    how = {"slower" if suspect.change else "failing" for suspect in suspects}
    lead = f"{count(len(suspects), 'suspect')} {' or '.join(sorted(how, reverse=True))} ("
    lead += "most of all " if len(suspects) > 1 else ""
    why = why if len(why) <= _MOST_WHY_CHARS else f"{why[: _MOST_WHY_CHARS - 1]}…"
    figures = ", ".join(filter(None, [first.change, first.interval]))
    title = Quoted(case_title(vars(first.case)))
    return lead, title, f" {figures}".rstrip() + ": ", Quoted(why), ")"


def suspects_section(suspects: Sequence[SuspectInWords]) -> Section:
    """A column is left out if it is empty for every suspect."""
    cells: dict[str, list[str]] = {
        "now": [suspect.times for suspect in suspects],
        "change": [suspect.change or "failing" for suspect in suspects],
        "interval": [suspect.interval for suspect in suspects],
        "against": [suspect.against for suspect in suspects],
        "why it is open": [Quoted(suspect.why) for suspect in suspects],
    }
    cells = {name: column for name, column in cells.items() if any(column)}
    rows = [
        [*case_cells(suspect.case), *(column[number] for column in cells.values())]
        for number, suspect in enumerate(suspects)
    ]
    return Section("Suspects, not confirmed", ["case", "direction", *cells], rows)


def _of_a_run(suspect: Suspect, finding: Finding | None) -> SuspectInWords:
    if not suspect.ratio:
        return SuspectInWords(suspect, "", "", suspect.why)
    times = times_of(vars(finding)) if finding else None
    return SuspectInWords(
        suspect,
        change=named(suspected_kind(suspect, finding), percent(suspect.ratio)),
        interval=interval(suspect.ratio_low, suspect.ratio_high),
        why=suspect.why,
        against=measured_against(suspect, finding),
        times=str(times or ""),
    )
