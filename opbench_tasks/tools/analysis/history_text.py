"""What `opbench history` prints for people."""

from collections.abc import Sequence

from opbench_tasks.base.document import Quoted
from opbench_tasks.base.wording import case_title, interval, microseconds, percent
from opbench_tasks.summary.render import plain, text_table
from opbench_tasks.tools.analysis import plots
from opbench_tasks.tools.analysis.history import History, Row

_LAST_ROWS = 5
_MOST_PLOTTED = 2  # More cases of an operator are a table.
_COLUMNS = ["time", "level", "interval"]


def in_text(histories: Sequence[History], times: bool, plotted: bool) -> str:
    names = {series.rows[-1]["case_name"] for series in histories}
    plotted &= any(len(series.timed) > 1 for series in histories)
    if len(names) > _MOST_PLOTTED:
        blocks = [_overview(histories, times)]
    else:
        blocks = [block for series in histories for block in _in_full(series, times, plotted)]
        blocks += [plots.LEGEND] if plotted else []
    if any(series.has_levels for series in histories):
        said = "A level is the time over that of the series' first build, from paired comparisons."
        blocks.append(said if times else f"{said} --times plots the raw times.")
    else:
        blocks.append(
            "The last build was not timed beside another, so these are raw times, which drift."
        )
    return "\n\n".join(filter(None, blocks)) + "\n"


def _in_full(series: History, times: bool, plotted: bool) -> list[str]:
    rows = [
        [row["run_id"], *_cells(row), Quoted(row["build"]), _note(row)]
        for row in series.rows[-_LAST_ROWS:]
    ]
    plot = plots.terminal_plot(series, times).rstrip() if plotted else ""
    return [plain(Quoted(series.title)), plot, text_table(["run", *_COLUMNS, "build", ""], rows)]


def _overview(histories: Sequence[History], times: bool) -> str:
    """List each series on a line: the forward ones first, and the quickest of them."""

    def order(series: History) -> tuple[bool, float]:
        return series.rows[-1]["direction"] != "forward", series.rows[-1]["median_us"] or 0

    titles = [case_title(series.rows[-1]) for series in histories]
    is_enough = len({*titles}) == len(titles)
    rows = [
        [
            Quoted(case_title(series.rows[-1]) if is_enough else series.title),
            *_cells(series.rows[-1]),
            plots.sparkline(series, times),
        ]
        for series in sorted(histories, key=order)
    ]
    return text_table(["series", *_COLUMNS, "its last runs (▲ an alert)"], rows)


def _cells(row: Row) -> list[str]:
    time = microseconds(row["median_us"]) if row["median_us"] else Quoted(row["status"])
    is_exact = row["level_low"] == row["level_high"]
    within = "" if is_exact else interval(row["level_low"], row["level_high"])
    return [time, percent(row["level"]) if row["level"] else "", within]


def _note(row: Row) -> str:
    return ", ".join(filter(None, [row["alert_id"] and f"alert {row['alert_id']}", row["seam"]]))
