"""Puts the result of `opbench diff` into words."""

from collections import Counter

from opbench_tasks.base.document import Line, Quoted, Section, Summary
from opbench_tasks.base.verdicts import COMPARED, Reason, Verdict
from opbench_tasks.base.wording import case_cells, interval, percent
from opbench_tasks.compare.comparison import Comparison, for_a_mean
from opbench_tasks.summary.overall import overall_lines
from opbench_tasks.summary.times import ABOUT_ACCELERATORS, change_cells, named
from opbench_tasks.tools.analysis.diff import CaseDiff, Diff, includes_launches, rows_of
from opbench_tasks.tools.analysis.diff_sides import Timed

_PAIRED = (
    "Paired: the two builds were timed side by side or, where a row says 'from levels', are linked "
    "by a chain of such comparisons. Changes in the machine's speed do not affect these ratios. "
    "The column 'from' is therefore not a stored time: it is 'to' divided by the ratio"
)
_ONLY_TIMES = (
    "Only times: the two times were measured at different moments, so a difference may come from "
    "the machine and is not confirmed"
)


def summarise_diff(found: Diff, most_rows: int | None) -> Summary:
    def tally(rows: list[Comparison]) -> str:
        counts = Counter(row.verdict for row in rows)
        return ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])

    paired, only_times = rows_of(found.paired), rows_of(found.only_times)
    kinds = {"Paired": paired, "Only times": only_times, "No ratio": found.others}
    headline = ". ".join(f"{kind}: {tally(rows)}" for kind, rows in kinds.items() if rows)
    facts: list[Line] = [
        ("From: ", Quoted(found.before.title)),
        ("To: ", Quoted(found.after.title)),
    ]
    facts += overall_lines(for_a_mean(paired), only_times)
    sections = [
        _ratios(f"{kind}: {verdict}", [case for case in cases if case.row.verdict == verdict])
        for kind, cases in (("Paired", found.paired), ("Only times", found.only_times))
        for verdict in COMPARED
    ]
    others = [[*case_cells(row), row.verdict, Quoted(row.reason or "")] for row in found.others]
    sections.append(Section("No ratio", ["case", "direction", "verdict", "message"], others))
    footer: list[Line] = []
    if found.paired:
        footer.append((_PAIRED,))
    if found.only_times:
        footer.append((_ONLY_TIMES,))
    timed = found.paired + found.only_times
    if any(row.device != "cpu" and not includes_launches(old, new) for row, old, new in timed):
        footer.append((ABOUT_ACCELERATORS,))
    return Summary(headline, facts, [own.cut(most_rows) for own in sections if own], footer)


def _ratios(title: str, cases: list[CaseDiff]) -> Section:
    cells = [
        [
            *case_cells(row),
            *_figures(row, old, new),
            Quoted("; ".join(filter(None, [row.output_change, row.memory_change, row.reason]))),
        ]
        for row, old, new in sorted(cases, key=lambda case: -abs((case.row.ratio or 1) - 1))
    ]
    return Section(title, ["case", "direction", "from", "to", "change", "interval", ""], cells)


def _figures(row: Comparison, old: Timed, new: Timed) -> list[str]:
    """A paired case reads as in its run's summary. Any other shows the stored times of both."""
    if row.reason_code != Reason.ONLY_TIMES:
        return change_cells({**vars(row), **new.time_columns})
    change = percent(row.ratio or 1)
    is_whole = includes_launches(old, new)
    change = f"{change}, launch included" if is_whole else named(new.times.kind, change)
    return [str(old.times), str(new.times), change, interval(row.ratio_low, row.ratio_high)]
