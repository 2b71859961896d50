"""Plots a ranking: time and GB/s against size, or bars if there is only one case."""

import io
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator

from opbench_tasks.base.document import Quoted
from opbench_tasks.base.errors import UsageError
from opbench_tasks.base.verdicts import Verdict
from opbench_tasks.base.wording import size
from opbench_tasks.compare.ranked import Ranked
from opbench_tasks.compare.ranking import Ranking
from opbench_tasks.summary.render import plain

_FORMATS = ("png", "pdf", "svg")
_MOST_ROWS = 24
# Okabe and Ito's colour-blind palette. The markers tell the lines apart in greyscale too.
_COLOURS = ("#555555", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "osD^vP"
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # Embed TrueType, since publishers refuse Type 3 fonts.
}


class _Sweep(NamedTuple):
    """Cases that differ only in their size."""

    title: str
    axis: str | None  # The parameter on the x axis. If None, the bytes moved are used.
    rows: list[Ranked]

    def size_of(self, row: Ranked) -> float:
        return float(row.params[self.axis]) if self.axis else row.bytes_moved or 1


def require_a_format(file: Path) -> None:
    if file.suffix[1:].lower() not in _FORMATS:
        raise UsageError(f"--plot takes a file that ends in .{', .'.join(_FORMATS)}, not {file}")
    if not file.parent.is_dir():
        raise UsageError(f"--plot: the folder {file.parent} does not exist")


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Let a notebook display the figure, even if pyplot has not been set up."""
        return as_bytes(self, "png", dpi=110)


def as_bytes(figure: Figure, format: str, **options: Any) -> bytes:
    with rc_context(_STYLE):
        figure.savefig(buffer := io.BytesIO(), format=format.lower(), **options)
    return buffer.getvalue()


def figure_of(ranking: Ranking) -> Figure:
    if len({row.case_name for row in ranking.rows}) == 1 and _drawn(ranking):
        return _bars(ranking)
    sweeps = _sweeps(_drawn(ranking))
    if not 0 < len(sweeps) <= _MOST_ROWS:
        raise UsageError(
            f"--plot draws 1 to {_MOST_ROWS} groups of cases that differ only in size, and this "
            f"ranking has {len(sweeps)}"
        )
    directions = sorted({row.direction for sweep in sweeps for row in sweep.rows}, reverse=True)
    variants = [*dict.fromkeys(row.variant for row in ranking.rows)]
    styles = {
        name: {"color": _COLOURS[n % len(_COLOURS)], "marker": _MARKERS[n % len(_MARKERS)]}
        for n, name in enumerate(variants)
    }
    rows = [(sweep, way) for sweep in sweeps for way in directions]
    rows = [(s, way) for s, way in rows if any(row.direction == way for row in s.rows)]
    with rc_context(_STYLE):
        figure = _Figure(figsize=(7, 0.6 + 2.35 * len(rows)), dpi=200, layout="constrained")
        panels = figure.subplots(len(rows), 2, squeeze=False)
        for (time_panel, rate_panel), (sweep, direction) in zip(panels, rows, strict=True):
            own = [row for row in sweep.rows if row.direction == direction]
            _draw(time_panel, sweep, own, styles, lambda _, time_us: time_us)
            _draw(rate_panel, sweep, own, styles, lambda row, us: (row.bytes_moved or 0) / us / 1e3)
            _label(time_panel, rate_panel, f"{sweep.title}, {direction}")
        _legend(figure, ranking, styles)
        figure.align_ylabels()
    return figure


def _bars(ranking: Ranking) -> Figure:
    """Draw one bar per variant, the fastest on top, for a ranking of a single case."""
    timed = sorted((row for row in ranking.rows if row.time_us), key=lambda row: row.time_us or 0)
    directions = sorted({row.direction for row in timed}, reverse=True)
    height = 0.9 * len(directions) + 0.24 * len(timed) + 0.3
    with rc_context(_STYLE):
        figure = _Figure(figsize=(7, height), dpi=200, layout="constrained")
        panels = figure.subplots(len(directions), 1, squeeze=False)
        for [panel], direction in zip(panels, directions, strict=True):
            own = [row for row in timed if row.direction == direction][::-1]
            for place, row in enumerate(own):
                time_us, is_wrong = row.time_us or 0, row.verdict == Verdict.WRONG
                colour = "#cccccc" if is_wrong else _COLOURS[row.variant != row.reference]
                panel.barh(place, time_us, height=0.7, color=colour)
                panel.hlines(place, row.time_low_us or time_us, row.time_high_us or time_us, "k")
            marks = (" (wrong)" if row.verdict == Verdict.WRONG else "" for row in own)
            names = [plain(Quoted(r.variant)) + mark for r, mark in zip(own, marks, strict=True)]
            panel.set_yticks(range(len(own)), names)
            panel.set_title(
                plain(Quoted(f"{own[0].case_name}, {direction}")), loc="left", weight="bold"
            )
            panel.set_xlabel("time per call (µs)")
        _note(figure, ranking, "Lines")
    return figure


def _sweeps(rows: list[Ranked]) -> list[_Sweep]:
    by_op = defaultdict(list)
    for row in rows:
        by_op[row.op, tuple(row.params)].append(row)
    return [sweep for (op, _), own in by_op.items() for sweep in _sweeps_of(op, own)]


def _sweeps_of(op: str, rows: list[Ranked]) -> list[_Sweep]:
    """Split an operator's rows into sweeps over the integer parameter with the most values."""
    values = {name: {row.params[name] for row in rows} for name in rows[0].params}
    varying = [name for name in values if len(values[name]) > 1]
    sizes = [name for name in varying if all(v.isdecimal() and int(v) for v in values[name])]
    axis = max(sizes, key=lambda name: len(values[name]), default=None)
    others = [name for name in varying if name != axis]
    # If no parameter varies by itself, plot against the bytes moved.
    if not axis or len(_split(rows, others)) >= len(_split(rows, varying)):
        is_shape = {name for name in varying if any(v[:1] in "([" for v in values[name])}
        axis, others = None, [n for n in varying if n not in {*sizes, *is_shape, "inputs"}]
    return [
        _Sweep(", ".join([op, *map(_in_words, others, key)]), axis, own)
        for key, own in _split(rows, others).items()
    ]


def _split(rows: list[Ranked], names: Sequence[str]) -> dict[tuple[str, ...], list[Ranked]]:
    parts = defaultdict(list)
    for row in rows:
        parts[tuple(row.params[name] for name in names)].append(row)
    return parts


def _in_words(name: str, value: str) -> str:
    is_plain = name == "device" or value.startswith("torch.")
    return value.removeprefix("torch.") if is_plain else f"{name} = {value}"


def _draw(
    panel: Any,
    sweep: _Sweep,
    rows: list[Ranked],
    styles: dict[str, dict[str, str]],
    height: Callable[[Ranked, float], float],
) -> None:
    for variant, style in styles.items():
        own = sorted((row for row in rows if row.variant == variant), key=sweep.size_of)
        sizes = [*map(sweep.size_of, own)]
        line, low, high = (
            [height(row, getattr(row, name) or row.time_us or 1) for row in own]
            for name in ("time_us", "time_low_us", "time_high_us")
        )
        panel.fill_between(sizes, low, high, color=style["color"], alpha=0.18, linewidth=0)
        panel.plot(sizes, line, linewidth=1.3, markersize=3.5, **style)
    sizes = sorted({*map(sweep.size_of, rows)})
    steps = [later - earlier for earlier, later in pairwise(sizes)]
    if len(sizes) < 3 or max(steps) > 1.5 * min(steps):
        panel.set_xscale("log")
        ticks = sizes[:: math.ceil(len(sizes) / 6)]
        panel.set_xticks(
            ticks, [f"{tick:,.0f}" if sweep.axis else size(int(tick)) for tick in ticks]
        )
        panel.xaxis.set_minor_locator(NullLocator())
    panel.set_xlabel(sweep.axis or "inputs and results")
    panel.grid(color="#e4e4e4", linewidth=0.6)


def _label(time_panel: Any, rate_panel: Any, title: str) -> None:
    time_panel.set_title(plain(Quoted(title)), loc="left", weight="bold")
    time_panel.set_yscale("log")
    low, high = time_panel.get_ylim()
    subs = [1] if high > 300 * low else [1, 2, 5] if high > 12 * low else [1, 1.5, 2, 3, 4, 5, 6, 8]
    time_panel.yaxis.set_major_locator(LogLocator(subs=subs))
    time_panel.yaxis.set_major_formatter(FuncFormatter(lambda us, _: f"{us:,.10g}"))
    time_panel.yaxis.set_minor_formatter(NullFormatter())
    time_panel.set_ylabel("time per call (µs)")
    rate_panel.set_ylim(bottom=0)
    rate_panel.set_ylabel("throughput (GB/s)")


def _drawn(ranking: Ranking) -> list[Ranked]:
    return [row for row in ranking.rows if row.time_us and row.verdict != Verdict.WRONG]


def _legend(figure: Figure, ranking: Ranking, styles: dict[str, Any]) -> None:
    timed = {row.variant for row in _drawn(ranking)}
    wrong = {row.variant for row in ranking.rows if row.verdict == Verdict.WRONG}
    names = [name for name in styles if name in timed | wrong and name]
    lines = [
        Line2D([], [], markersize=3.5, **styles[n] if n in timed else {"color": "none"})
        for n in names
    ]
    labels = [plain(Quoted(n if n in timed else f"{n} is wrong, and not drawn")) for n in names]
    if names:
        figure.legend(
            lines, labels, loc="outside upper center", ncols=min(4, len(names)), frameon=False
        )
    _note(figure, ranking, "Bands")


def _note(figure: Figure, ranking: Ranking, marks: str) -> None:
    note = f"{marks} are 95% intervals. Torch {ranking.torch_version} on {ranking.testbed}"
    figure.supxlabel(note, size=7, color="#555555")
