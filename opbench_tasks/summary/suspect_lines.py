"""What is told of suspects, by a run and by a comparison alike."""

from collections.abc import Sequence

from opbench_tasks.base.document import Line, Quoted, Section
from opbench_tasks.base.wording import case_cells, case_title, count, interval, percent
from opbench_tasks.compare.comparison import Comparison
from opbench_tasks.track.suspects import Suspect

_MOST_WHY_CHARS = 120  # In the first line. The section has all of it.


def suspects_in_brief(suspects: Sequence[Suspect | Comparison]) -> Line:
    """Name the first suspect, with its interval and why it is open."""
    if not suspects:
        return ()
    first, why = suspects[0], _why(suspects[0])
    how = {"slower" if suspect.ratio else "failing" for suspect in suspects}
    lead = f"{count(len(suspects), 'suspect')} {' or '.join(sorted(how, reverse=True))} ("
    lead += "most of all " if len(suspects) > 1 else ""
    why = why if len(why) <= _MOST_WHY_CHARS else f"{why[: _MOST_WHY_CHARS - 1]}…"
    figures = ", ".join(filter(None, [_change(first), _interval(first)])) if first.ratio else ""
    return lead, Quoted(case_title(vars(first))), f" {figures}".rstrip() + ": ", Quoted(why), ")"


def suspects_section(suspects: Sequence[Suspect | Comparison]) -> Section:
    rows = [[*case_cells(s), _change(s), _interval(s), Quoted(_why(s))] for s in suspects]
    columns = ["case", "direction", "change", "interval", "why it is open"]
    return Section("Suspects, not confirmed", columns, rows)


def _change(suspect: Suspect | Comparison) -> str:
    return percent(suspect.ratio) if suspect.ratio else "failing"


def _interval(suspect: Suspect | Comparison) -> str:
    return interval(suspect.ratio_low, suspect.ratio_high)


def _why(suspect: Suspect | Comparison) -> str:
    return suspect.why if isinstance(suspect, Suspect) else suspect.reason or ""
