"""The commands `rank` and `time`, which compare implementations with each other."""

import ast
import logging
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from opbench._formats import Format, print_rows, print_summary
from opbench._options import (
    Cases,
    Config,
    Device,
    Exclude,
    Mode,
    Operators,
    Output,
    Suite,
    Tag,
    Target,
    Threshold,
    Tolerance,
    settings_from,
)
from opbench_tasks.base.errors import UsageError, WorkError

if TYPE_CHECKING:
    from opbench_tasks.compare.ranking import Ranking

app = typer.Typer(rich_markup_mode=None)
_log = logging.getLogger("opbench")


@app.command()
def rank(
    suite: Suite = None,
    exclude: Exclude = None,
    tag: Tag = None,
    operators: Operators = None,
    device: Device = None,
    mode: Mode = None,
    case: Cases = None,
    target: Target = None,
    config: Config = None,
    threshold: Threshold = None,
    tolerance: Tolerance = None,
    plot: Annotated[
        Path | None,
        Option(metavar="FILE", help="Plot time and GB/s against size, as png, pdf or svg."),
    ] = None,
    format: Output = Format.TABLE,
) -> None:
    """Time each case's variants or modes side by side, and check them against the first."""
    from opbench_tasks.compare.ranking import rank_variants

    choice = {"tag": tag, "operators": operators, "device": device, "mode": mode, "suite": suite}
    rules = {"threshold_percent": threshold, "tolerance": tolerance}
    settings = settings_from(config, exclude=exclude, **choice, target=target, compare=rules)
    if not settings.suite and len(settings.mode) < 2:
        raise UsageError("name your benchmarks with --suite, or rank modes: --mode eager,compile")
    if plot:
        from opbench_tasks.tools.analysis import rank_plot

        rank_plot.require_a_format(plot)
    how = settings.selection, settings.timing, settings.compare, settings.cache
    ranking = rank_variants(settings.target_named(settings.target), *how, only=case or ())
    _print(ranking, format)
    if plot:
        try:
            plot.write_bytes(rank_plot.as_bytes(rank_plot.figure_of(ranking), plot.suffix[1:]))
        except OSError as error:
            raise UsageError(f"--plot: {error}") from None
        _log.info("Wrote %s", plot)
    raise typer.Exit(int(ranking.has_faults))


@app.command("time")
def time_statements(
    statements: Annotated[
        list[str], Argument(help="Python statements. The first is the reference.")
    ],
    setup: Annotated[
        list[str] | None,
        Option(
            metavar="CODE",
            help="Code that makes the inputs, using `torch` and `device`. Repeatable.",
        ),
    ] = None,
    device: Annotated[
        str, Option(help="The value of `device`. Separate several with commas.")
    ] = "cpu",
    mode: Mode = None,
    target: Target = None,
    config: Config = None,
    tolerance: Tolerance = None,
    format: Output = Format.TABLE,
) -> None:
    """Time Python statements side by side, without a benchmark file."""
    from opbench_tasks.base.scratch import scratch_folder
    from opbench_tasks.compare.ranking import rank_variants

    statements, code = [*dict.fromkeys(statements)], "\n".join(map(textwrap.dedent, setup or []))
    for what, text in [("--setup", code), *((repr(one), one) for one in statements)]:
        try:
            if not ast.parse(textwrap.dedent(text).strip()).body and what != "--setup":
                raise SyntaxError("it is empty")
        except (SyntaxError, ValueError) as error:
            raise UsageError(f"{what} is not valid Python: {error}") from None
    settings = settings_from(
        config, device=device, mode=mode, target=target, compare={"tolerance": tolerance}
    )
    with scratch_folder("time") as folder:
        (file := folder / "statements.py").write_text(
            "from opbench_probe.functions.statements import declare\n"
            f"declare({statements!a}, {code!a}, {settings.device!a})\n"
        )
        selection = replace(settings.selection, tag="short", operators=(), suite=(str(file),))
        how = selection, settings.timing, settings.compare, settings.cache
        ranking = rank_variants(settings.target_named(settings.target), *how, are_statements=True)
    _print(ranking, format, are_statements=True)
    raise typer.Exit(int(ranking.has_faults))


def _print(ranking: "Ranking", format: Format, are_statements: bool = False) -> None:
    from opbench_tasks.summary.ranking import summarise_ranking

    if format in (Format.TABLE, Format.MARKDOWN):
        print_summary(summarise_ranking(ranking, are_statements), format)
    else:
        print_rows([vars(row) for row in ranking.rows], format, brief=[])
        for broken in ranking.broken_files:
            _log.warning("%s", broken)
    if ranking.interrupted:
        raise KeyboardInterrupt
    if not (ranking.has_faults or any(row.time_us for row in ranking.rows)):
        raise WorkError(f"nothing was timed: {ranking.rows[0].reason}")
