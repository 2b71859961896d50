"""What `opbench history` prints for people."""

from collections.abc import Sequence

from opbench_tasks.base.document import Quoted
from opbench_tasks.base.wording import case_title, interval, percent
from opbench_tasks.summary.devices import (
    ABOUT_THE_CROSSOVER,
    Crossover,
    DevicePair,
    side_by_side_section,
)
from opbench_tasks.summary.limits import ABOUT_THE_LIMIT, share_in_words
from opbench_tasks.summary.render import plain, text_table
from opbench_tasks.summary.times import ABOUT_ACCELERATORS, times_of
from opbench_tasks.tools.analysis import plots
from opbench_tasks.tools.analysis.history import History, Row

_LAST_ROWS = 5
_MOST_PLOTTED = 2  # With more cases than this, each gets a line of a table instead.


def in_text(
    histories: Sequence[History],
    pairs: Sequence[tuple[Crossover, DevicePair]],
    times: bool,
    plotted: bool,
) -> str:
    names = {series.rows[-1]["case_name"] for series in histories}
    plotted &= any(len(series.timed) > 1 for series in histories)
    if len(names) > _MOST_PLOTTED:
        blocks = [_overview(histories, times)]
    else:
        blocks = [block for series in histories for block in _in_full(series, times, plotted)]
        blocks += [plots.LEGEND] if plotted else []
    if section := side_by_side_section(pairs):
        blocks += [section.title, text_table(section.columns, section.rows)]
        blocks.append(f"{ABOUT_THE_CROSSOVER}.")
    if any(series.rows[-1]["device"] != "cpu" for series in histories):
        blocks.append(f"{ABOUT_ACCELERATORS}.")
    if shared := [
        row for series in histories for row in series.rows if row["kernel_limit_percent"]
    ]:
        caches = " or ".join(sorted({row["l2_cache"] for row in shared if row["l2_cache"]}))
        timed = f" These kernels were timed with a {caches} L2 cache." if caches else ""
        blocks.append(f"{ABOUT_THE_LIMIT}.{timed}")
    if any(series.has_levels for series in histories):
        said = "A level is the time over that of the series' first build, from paired comparisons."
        blocks.append(said if times else f"{said} --times plots the raw times.")
    else:
        blocks.append(
            "The last build was not timed beside another, so these are raw times, which drift."
        )
    return "\n\n".join(filter(None, blocks)) + "\n"


def _in_full(series: History, times: bool, plotted: bool) -> list[str]:
    shown = series.rows[-_LAST_ROWS:]
    columns, figures = _figures(shown)
    rows = [
        [row["run_id"], *own, Quoted(row["build"]), _note(row)]
        for row, own in zip(shown, figures, strict=True)
    ]
    drawn = map(plots.terminal_plot, plots.curves_of(series, times) if plotted else ())
    return [plain(Quoted(series.title)), *drawn, text_table(["run", *columns, "build", ""], rows)]


def _overview(histories: Sequence[History], times: bool) -> str:
    """List each series on a line: the forward ones first, each from the quickest to the slowest."""

    def order(series: History) -> tuple[bool, float]:
        last = times_of(series.rows[-1])
        return series.rows[-1]["direction"] != "forward", last.total_us if last else 0

    histories = sorted(histories, key=order)
    titles = [case_title(series.rows[-1]) for series in histories]
    if len({*titles}) < len(titles):
        titles = [series.title for series in histories]
    columns, figures = _figures([series.rows[-1] for series in histories])
    rows = [
        [Quoted(title), *own, "  ".join(map(plots.sparkline, plots.curves_of(series, times)))]
        for series, title, own in zip(histories, titles, figures, strict=True)
    ]
    return text_table(["series", *columns, "its last runs (▲ an alert)"], rows)


def _figures(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """Return the names of the columns that hold figures, and each row's cells in them."""
    has_shares = any(row["kernel_limit_percent"] is not None for row in rows)
    columns = ["time", "level", "interval"]
    columns += ["kernel's share of the limit"] if has_shares else []
    return columns, [_cells(row)[: len(columns)] for row in rows]


def _cells(row: Row) -> list[str]:
    time = str(times) if (times := times_of(row)) else Quoted(row["status"])
    is_exact = row["level_low"] == row["level_high"]
    within = "" if is_exact else interval(row["level_low"], row["level_high"])
    level = percent(row["level"]) if row["level"] else ""
    return [time, level, within, share_in_words(row["kernel_limit_percent"])]


def _note(row: Row) -> str:
    return ", ".join(filter(None, [row["alert_id"] and f"alert {row['alert_id']}", row["seam"]]))
