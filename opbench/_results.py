"""The results of `opbench.rank`, `time` and `compare`. Each prints like the command's table."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opbench._formats import as_json_values

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from opbench_tasks.base.document import Summary
    from opbench_tasks.compare.ranking import Ranking
    from opbench_tasks.gate.two_targets import ComparisonReport


class _Result:
    def __init__(self, summary: "Summary", rows: list[dict[str, Any]]) -> None:
        self._summary, self._rows = summary, rows

    @cached_property
    def rows(self) -> "DataFrame":
        """The rows of the command's `--format json`."""
        from pandas import DataFrame

        return DataFrame(as_json_values(self._rows))

    def __repr__(self) -> str:
        from opbench_tasks.summary.render import as_text

        return as_text(self._summary).rstrip()

    def _repr_html_(self) -> str:
        from opbench_tasks.summary.html import as_html

        return as_html(self._summary).replace("h1>", "h3>").replace("h2>", "h4>")


class Ranked(_Result):
    """A ranking. `best` is the name of the fastest variant whose result is correct."""

    def __init__(self, ranking: "Ranking") -> None:
        from opbench_tasks.compare.ranked import fastest_right
        from opbench_tasks.summary.ranking import summarise_ranking

        super().__init__(summarise_ranking(ranking), [vars(row) for row in ranking.rows])
        self._ranking, self.best = ranking, fastest_right(ranking.rows)

    def plot(self, file: str | PathLike[str] | None = None) -> "Figure":
        """Return the figure. With a png, pdf or svg `file`, also write it there."""
        from opbench_tasks.tools.analysis import rank_plot

        figure = rank_plot.figure_of(self._ranking)
        if file is not None:
            rank_plot.require_a_format(path := Path(file))
            path.write_bytes(rank_plot.as_bytes(figure, path.suffix[1:]))
        return figure


class Compared(_Result):
    """A comparison of two targets. `passed` is False if the command would exit with 1."""

    def __init__(self, compared: "ComparisonReport", passed: bool) -> None:
        from opbench_tasks.summary.comparison import summarise_comparison

        super().__init__(summarise_comparison(compared, None), compared.as_rows())
        self.passed = passed
