"""Series as pictures: in a terminal, and as PNG."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from opbench_tasks.base.document import Quoted
from opbench_tasks.base.wording import percent
from opbench_tasks.summary.render import plain
from opbench_tasks.summary.times import TimeKind, kind_of_median, named, time_in_words
from opbench_tasks.tools.analysis.history import History, Row

_HEIGHT, _WIDTH = 10, 72
_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_RUNS = 30
_PANELS_IN_ONE_COLUMN, _MOST_PANELS = 4, 48
LEGEND = "◆ a new build, ▲ an alert, ┆ another machine or method, or no comparison across"


@dataclass(frozen=True)
class Curve:
    rows: list[Row]
    values: list[float]
    lows: list[float]
    highs: list[float]
    label: Callable[[float], str]
    is_level: bool
    kind: TimeKind  # Which of the case's times it draws.

    @property
    def title(self) -> str:
        """On the CPU a case has a single curve, which needs no title."""
        return named(self.kind, "level" if self.is_level else "time") if self.kind else ""

    @property
    def range(self) -> tuple[float, float]:
        """The axis' ends, at least 10% apart, so that a quiet series looks quiet."""
        return min(self.values), max(*self.values, 1.1 * min(self.values))

    def is_new_build(self, number: int) -> bool:
        before, own = (
            [self.rows[n][c] for c in ("build_id", "build")] for n in (number - 1, number)
        )
        return number == 0 or before != own


def curves_of(history: History, times: bool) -> list[Curve]:
    """Return the series' levels or times, and for a case with a kernel its launches too."""
    if not history.timed:
        return []
    last = history.timed[-1]
    kind = kind_of_median(last["device"], last["timer"])
    curves = [_levels(history, kind) if history.has_levels and not times else _times(history, kind)]
    if kind != TimeKind.LAUNCH and (rows := [row for row in history.rows if row["launch_us"]]):
        own = [row["launch_us"] for row in rows]
        curves.append(Curve(rows, own, own, own, time_in_words, False, TimeKind.LAUNCH))
    return curves


def _levels(history: History, kind: TimeKind) -> Curve:
    rows = [row for row in history.rows if row["level"]]
    columns = [[row[name] for row in rows] for name in ("level", "level_low", "level_high")]
    return Curve(rows, columns[0], columns[1], columns[2], percent, True, kind)


def _times(history: History, kind: TimeKind) -> Curve:
    """Leave out the runs whose timer measured another kind of time than the last one's."""
    rows = [row for row in history.timed if kind_of_median(row["device"], row["timer"]) == kind]
    low, own, high = (
        [row["median_us"] + sign * (row["process_sd_us"] or 0) for row in rows]
        for sign in (-1, 0, 1)
    )
    return Curve(rows, own, low, high, time_in_words, False, kind)


def terminal_plot(curve: Curve) -> str:
    """Where a column stands for several runs, it has a dot for each."""
    (low, high), rows = curve.range, curve.rows
    if curve.is_level:
        low, high = min(low, *curve.lows), max(high, *curve.highs)
    width = min(_WIDTH, 4 * len(rows))
    grid, marks = [[" "] * width for _ in range(_HEIGHT)], [" "] * width
    columns = [number * width // len(rows) for number in range(len(rows))]

    def line_of(value: float) -> int:
        return round((high - value) / (high - low) * (_HEIGHT - 1))

    for number, column in enumerate(columns):
        band = range(line_of(curve.highs[number]), line_of(curve.lows[number]) + 1)
        for line in band if curve.is_level else ():
            grid[line][column] = "░"
        marks[column] = "◆" if curve.is_new_build(number) else marks[column]
    for value, row, column in zip(curve.values, rows, columns, strict=True):
        grid[line_of(value)][column] = "•"
        marks[column] = "▲" if row["alert_id"] else marks[column]
        for cells in grid if row["seam"] and column else ():
            cells[column - 1] = "•" if cells[column - 1] == "•" else "┆"
    labels = [curve.label(high - (high - low) * n / (_HEIGHT - 1)) for n in range(_HEIGHT)]
    margin = max(map(len, labels))
    lines = [
        f"{labels[n]:>{margin}} ┤{''.join(dots)}"
        if n % 3 == 0
        else f"{'':{margin}} │{''.join(dots)}"
        for n, dots in enumerate(grid)
    ]
    first, last = (f"{row['started_at']:%Y-%m-%d}" for row in (rows[0], rows[-1]))
    lines.append(f"{'':{margin}} └{'─' * width}")
    lines.append(f"{'':{margin}}  {''.join(marks)}")
    lines.append(f"{'':{margin}}  {first}{last if last != first else '':>{max(12, width - 10)}}")
    return "\n".join(line.rstrip() for line in [curve.title, *lines] if line)


def sparkline(curve: Curve) -> str:
    low, high = curve.range
    heights = (round((value - low) / (high - low) * (len(_BARS) - 1)) for value in curve.values)
    bars = [
        "▲" if row["alert_id"] else _BARS[n] for row, n in zip(curve.rows, heights, strict=True)
    ]
    return named(curve.kind, "".join(bars[-_SPARKLINE_RUNS:]))


def png(histories: Sequence[History], times: bool) -> bytes:
    from matplotlib.figure import Figure

    if len(histories) > _MOST_PANELS:
        raise ValueError(f"{len(histories)} series are too many for one picture: name a case")
    # A series that was never timed keeps its panel, which stays empty.
    panels: list[tuple[str, Curve | None]] = []
    for history in histories:
        panels += [(history.title, c) for c in curves_of(history, times)] or [(history.title, None)]
    across = 1 if len(panels) <= _PANELS_IN_ONE_COLUMN else 2
    down = math.ceil(len(panels) / across)
    figure = Figure(figsize=(10 if across == 1 else 16, 3 * down), dpi=120, layout="constrained")
    for number, (title, curve) in enumerate(panels, 1):
        panel = figure.add_subplot(down, across, number, sharex=next(iter(figure.axes), None))
        panel.set_title(plain(Quoted(title)), loc="left", size=10, parse_math=False)
        if curve:
            _draw(panel, curve)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _draw(panel: Any, curve: Curve) -> None:
    from matplotlib.dates import ConciseDateFormatter

    moments, edge = [row["started_at"] for row in curve.rows], panel.get_xaxis_transform()
    band = "95% interval" if curve.is_level else "spread of processes"
    if curve.lows != curve.highs:
        panel.fill_between(moments, curve.lows, curve.highs, color="#b8cfe5", lw=0, label=band)
    panel.plot(moments, curve.values, ".-", lw=1, ms=4, color="#0b5fb0")
    builds = [moment for number, moment in enumerate(moments) if curve.is_new_build(number)]
    panel.plot(
        builds, [0.02] * len(builds), "d", ms=3, c="grey", transform=edge, label="a new build"
    )
    for row in curve.rows:
        alert = row["alert_id"] and f"alert {row['alert_id']}"
        for words, colour, style, side in (
            (alert, "#b04a00", "--", "left"),
            (row["seam"], "grey", ":", "right"),
        ):
            if words:
                panel.axvline(row["started_at"], color=colour, ls=style, lw=1)
                look = {"color": colour, "size": 8, "rotation": 90, "va": "top", "ha": side}
                panel.text(row["started_at"], 0.97, words, transform=edge, **look)
    unit = "time over the first build's" if curve.is_level else "µs per call"
    panel.set_ylabel(named(curve.kind, unit))
    if curve.is_level:
        panel.yaxis.set_major_formatter(lambda value, _: percent(value))
    panel.xaxis.set_major_formatter(ConciseDateFormatter(panel.xaxis.get_major_locator()))
    panel.legend(loc="upper left", fontsize=8, framealpha=0.6)
    panel.grid(alpha=0.3)
