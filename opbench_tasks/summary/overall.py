"""The overall change of a summary: the geometric mean of its ratios."""

from collections.abc import Iterable

from opbench_tasks.base.document import Line
from opbench_tasks.base.wording import count, interval, percent
from opbench_tasks.compare.overall import Ratio, geometric_mean


def overall_lines(paired: Iterable[Ratio], only_times: Iterable[Ratio] = ()) -> list[Line]:
    """Give one mean for the paired ratios, and another for those from times taken apart.

    If any ratio of a kind has an interval, those without one are left out.
    """
    lines: list[Line] = []
    for rows, is_paired in (list(paired), True), (list(only_times), False):
        rows = [row for row in rows if row.ratio_low] or rows
        if found := geometric_mean(rows, share_errors=not is_paired):
            within = f" ({interval(found.ratio_low, found.ratio_high)})" if found.ratio_low else ""
            lead = "Overall" if is_paired else "Overall, from times alone"
            mean = f"the geometric mean of {count(found.cases, 'case')}"
            lines.append((f"{lead}: {percent(found.ratio)}{within}, {mean}",))
    return lines
