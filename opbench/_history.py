"""The commands for analysts."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from opbench._formats import Format, emit, print_rows, stream_rows
from opbench._options import Config, Day, Output, StoreAt, settings_from, store_from
from opbench_tasks.base.errors import UsageError

app = typer.Typer(rich_markup_mode=None)
_LAST_ROWS = 5
_MOST_CELLS = 1_000_000  # A table is laid out in memory.
_BRIEF = ["run_id", "status", "median_us", "process_sd_us", "build"]


class _NoPandas:
    """Arrow imports pandas wherever it can, which would take a fifth of a look-up's time."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


@contextmanager
def _starting_quickly() -> Iterator[None]:
    """Most of a look-up is imports, among which collecting garbage finds none."""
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
    case: Annotated[str, Argument(help="A case's name or id.")],
    direction: Annotated[str | None, Option(help="Only forward, or only backward.")] = None,
    mode: Annotated[str | None, Option(help="Only eager, jit or compile.")] = None,
    track: Annotated[str | None, Option(help="Only this track.")] = None,
    since: Day = None,
    until: Day = None,
    png: Annotated[Path | None, Option(metavar="FILE", help="Write the plot here.")] = None,
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
) -> None:
    """Plot each series of a case and list its last runs. Other formats list every run."""
    from opbench_tasks.base.document import Quoted
    from opbench_tasks.summary.render import plain
    from opbench_tasks.tools.analysis import plots
    from opbench_tasks.tools.analysis.history import read_histories

    wanted = {"direction": direction, "mode": mode, "track": track}
    histories = read_histories(store_from(config, store), case, since, until, wanted)
    if png:
        try:
            png.write_bytes(plots.png(histories))
        except OSError as error:
            raise UsageError(f"--png: {error}") from None
    if format is not Format.TABLE:
        rows = [row for series in histories for row in series.rows]
        print_rows(rows, format, ["case_name", "direction", "mode", "track", "testbed", *_BRIEF])
        return
    for number, series in enumerate(histories):
        emit(("\n" if number else "") + f"{plain(Quoted(series.title))}\n\n")
        emit("" if png else f"{plots.terminal_plot(series)}\n")
        print_rows(series.rows[-_LAST_ROWS:], format, _BRIEF)
    emit("\nTimes drift with the machine. `opbench alerts --all` has the confirmed changes.\n")


@app.command()
def query(
    sql: Annotated[
        str, Argument(help="Over the tables results, comparisons, calls, runs, alerts.")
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
                "LIMIT, or take --format csv or json"
            )
        else:
            print_rows([row for batch in batches for row in batch], format, names)
    if format is Format.TABLE and not rows:
        emit("No rows.\n")
