"""The commands for analysts."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from opbench._formats import MARKDOWN_ROWS, Format, emit, print_rows, print_summary, stream_rows
from opbench._options import Config, Day, Output, StoreAt, settings_from, store_from
from opbench_tasks.base.errors import UsageError

app = typer.Typer(rich_markup_mode=None)
_SIDE_HELP = "A run's id, a day, a build (its id, version or commit), a mode, a pool or a testbed."
_MOST_CELLS = 1_000_000  # The limit for a table, which is formatted in memory.
_BRIEF = ["run_id", "status", "median_us", "process_sd_us", "build", "level"]
_OF_ACCELERATORS = ["kernel_us", "launch_us", "kernel_limit_percent"]


class _NoPandas:
    """An import hook that hides pandas. Arrow would import it, which takes a fifth of a look-up."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


@contextmanager
def _starting_quickly() -> Iterator[None]:
    """Speed up a command that mostly imports modules: hide pandas, and pause garbage collection."""
    finder: Any = _NoPandas()
    sys.meta_path.insert(0, finder)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        sys.meta_path.remove(finder)


@app.command()
@_starting_quickly()
def history(
    case: Annotated[str, Argument(help="A case's name or id, or an operator's name.")],
    direction: Annotated[str | None, Option(help="Only forward, or only backward.")] = None,
    mode: Annotated[str | None, Option(help="Only eager, jit or compile.")] = None,
    track: Annotated[str | None, Option(help="Only this track.")] = None,
    since: Day = None,
    until: Day = None,
    png: Annotated[Path | None, Option(metavar="FILE", help="Write the plot here.")] = None,
    times: Annotated[bool, Option("--times", help="Plot the raw times, not the levels.")] = False,
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
) -> None:
    """Plot each series' levels and list its last runs. Other formats list every run."""
    from opbench_tasks.tools.analysis import plots
    from opbench_tasks.tools.analysis.history import read_device_pairs, read_histories
    from opbench_tasks.tools.analysis.history_text import in_text

    wanted = {"direction": direction, "mode": mode, "track": track}
    opened = store_from(config, store)
    histories = read_histories(opened, case, since, until, wanted)
    if png:
        try:
            png.write_bytes(plots.png(histories, times))
        except (OSError, ValueError) as error:
            raise UsageError(f"--png: {error}") from None
    if format is not Format.TABLE:
        rows = [row for series in histories for row in series.rows]
        brief = ["case_name", "direction", "mode", "track", "testbed", *_BRIEF]
        brief += _OF_ACCELERATORS if any(row["device"] != "cpu" for row in rows) else []
        print_rows(rows, format, brief)
        return
    emit(in_text(histories, read_device_pairs(opened, histories), times, plotted=not png))


@app.command()
def diff(
    before: Annotated[str, Argument(metavar="FROM", help=_SIDE_HELP)],
    after: Annotated[
        str, Argument(metavar="TO", help="The other side, in the same forms as FROM.")
    ],
    run: Annotated[
        str | None,
        Option(help="The run in which to compare modes or testbeds (default: the latest)."),
    ] = None,
    track: Annotated[
        str | None, Option(help="The track in which to look up a date or a build.")
    ] = None,
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
) -> None:
    """Compare two stored runs, builds or dates; or two modes or testbeds of one run."""
    from opbench_tasks.tools.analysis.diff import diff
    from opbench_tasks.tools.analysis.diff_sides import find_sides
    from opbench_tasks.tools.analysis.diff_summary import summarise_diff

    settings, opened = settings_from(config, store=store), store_from(config, store)
    found = diff(settings, opened, *find_sides(opened, (before, after), run, track, settings.track))
    if format in (Format.JSON, Format.CSV):
        print_rows(found.as_rows(), format, brief=[])
    else:
        most_rows = MARKDOWN_ROWS if format is Format.MARKDOWN else None
        print_summary(summarise_diff(found, most_rows), format)


@app.command()
def query(
    sql: Annotated[
        str,
        Argument(
            help="SQL over results, comparisons, calls, metrics, leads, levels, runs and alerts."
        ),
    ],
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
) -> None:
    """Run one read-only statement of DuckDB's SQL."""
    from opbench_tasks.tools.analysis.query import open_query

    limit_mb = settings_from(config, store=store).query.memory_limit_mb
    with open_query(store_from(config, store), sql, limit_mb) as (rows, answer):
        names = answer.schema.names
        batches = (batch.to_pylist(maps_as_pydicts="lossy") for batch in answer)
        if format in (Format.JSON, Format.CSV):
            stream_rows(batches, format, names)
        elif rows * len(names) > _MOST_CELLS:
            raise UsageError(
                f"{rows:,} rows of {len(names)} columns are too many to lay out as a table: add a "
                "LIMIT, or use --format csv or json"
            )
        else:
            print_rows([row for batch in batches for row in batch], format, names)
    if format is Format.TABLE and not rows:
        emit("No rows.\n")
