"""Puts the result of `opbench diff` into words."""

from collections import Counter

from opbench_tasks.base.document import Line, Quoted, Section, Summary
from opbench_tasks.base.verdicts import COMPARED, Verdict
from opbench_tasks.base.wording import case_cells, interval, microseconds, percent
from opbench_tasks.compare.comparison import Comparison, for_a_mean
from opbench_tasks.summary.overall import overall_lines
from opbench_tasks.tools.analysis.diff import Diff

_PAIRED = (
    "Paired: the two builds were timed side by side or, where a row says 'from levels', are linked "
    "by a chain of such comparisons. Changes in the machine's speed do not affect these ratios"
)
_ONLY_TIMES = (
    "Only times: the two times were measured at different moments, so a difference may come from "
    "the machine and is not confirmed"
)


def summarise_diff(found: Diff, most_rows: int | None) -> Summary:
    def tally(rows: list[Comparison]) -> str:
        counts = Counter(row.verdict for row in rows)
        return ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])

    kinds = {"Paired": found.paired, "Only times": found.only_times, "No ratio": found.others}
    headline = ". ".join(f"{kind}: {tally(rows)}" for kind, rows in kinds.items() if rows)
    facts: list[Line] = [
        ("From: ", Quoted(found.before.title)),
        ("To: ", Quoted(found.after.title)),
    ]
    facts += overall_lines(for_a_mean(found.paired), found.only_times)
    sections = [
        _ratios(f"{kind}: {verdict}", [row for row in kinds[kind] if row.verdict == verdict])
        for kind in ("Paired", "Only times")
        for verdict in COMPARED
    ]
    others = [[*case_cells(row), row.verdict, Quoted(row.reason or "")] for row in found.others]
    sections.append(Section("No ratio", ["case", "direction", "verdict", "message"], others))
    footer: list[Line] = []
    if found.paired:
        footer.append((_PAIRED,))
    if found.only_times:
        footer.append((_ONLY_TIMES,))
    return Summary(headline, facts, [own.cut(most_rows) for own in sections if own], footer)


def _ratios(title: str, rows: list[Comparison]) -> Section:
    cells = [
        [
            *case_cells(row),
            *(microseconds(time_us or 1) for time_us in (row.baseline_us, row.candidate_us)),
            percent(row.ratio or 1),
            interval(row.ratio_low, row.ratio_high),
            Quoted("; ".join(filter(None, [row.output_change, row.memory_change, row.reason]))),
        ]
        for row in sorted(rows, key=lambda row: -abs((row.ratio or 1) - 1))
    ]
    return Section(title, ["case", "direction", "from", "to", "change", "interval", ""], cells)
