"""Series as pictures: in a terminal, and as PNG."""

import io
from collections.abc import Sequence

from opbench_tasks.base.document import Quoted
from opbench_tasks.base.wording import microseconds
from opbench_tasks.summary.render import plain
from opbench_tasks.tools.analysis.history import History

_HEIGHT, _WIDTH = 10, 72


def terminal_plot(history: History) -> str:
    """Where a column stands for several runs, it has a dot for each."""
    if not (rows := history.timed):
        return ""
    times_us = [row["median_us"] for row in rows]
    low, high = _range(times_us)
    width = min(_WIDTH, 4 * len(rows))
    grid = [[" "] * width for _ in range(_HEIGHT)]
    for number, time_us in enumerate(times_us):
        grid[round((high - time_us) / (high - low) * (_HEIGHT - 1))][
            number * width // len(rows)
        ] = "•"
    labels = [microseconds(high - (high - low) * n / (_HEIGHT - 1)) for n in range(_HEIGHT)]
    margin = max(map(len, labels))
    lines = [
        f"{labels[n]:>{margin}} ┤{''.join(dots)}"
        if n % 3 == 0
        else f"{'':{margin}} │{''.join(dots)}"
        for n, dots in enumerate(grid)
    ]
    first, last = (f"{row['started_at']:%Y-%m-%d}" for row in (rows[0], rows[-1]))
    lines.append(f"{'':{margin}} └{'─' * width}")
    lines.append(f"{'':{margin}}  {first}{last if last != first else '':>{max(12, width - 10)}}")
    return "".join(f"{line.rstrip()}\n" for line in lines)


def png(histories: Sequence[History]) -> bytes:
    from matplotlib.dates import ConciseDateFormatter
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3 * len(histories)), dpi=120, layout="constrained")
    panels = figure.subplots(len(histories), squeeze=False, sharex=True)[:, 0]
    for panel, history in zip(panels, histories, strict=True):
        times, times_us, spreads_us = (
            [row[name] or 0 for row in history.timed]
            for name in ("started_at", "median_us", "process_sd_us")
        )
        panel.errorbar(times, times_us, spreads_us, fmt=".-", lw=1, ecolor="#b8cfe5")
        panel.set_title(plain(Quoted(history.title)), loc="left", size=10, parse_math=False)
        panel.set_ylabel("µs per call")
        panel.xaxis.set_major_formatter(ConciseDateFormatter(panel.xaxis.get_major_locator()))
        panel.grid(alpha=0.3)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _range(times_us: list[float]) -> tuple[float, float]:
    """Return the axis' ends, at least 10% apart, so that a quiet series looks quiet."""
    return min(times_us), max(*times_us, 1.1 * min(times_us))
