"""The commands for those who come from PyTorch's operator_benchmark."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from opbench._formats import Format, print_rows
from opbench._options import Config, Output, StoreAt, Target, settings_from
from opbench_tasks.base.errors import UsageError

app = typer.Typer(rich_markup_mode=None)


@app.command(context_settings={"ignore_unknown_options": True})
def script(
    file: Annotated[Path, Argument(help="A benchmark file, or one that imports many.")],
    flags: Annotated[
        list[str] | None, Argument(help="operator_benchmark's. `-- --help` lists them.")
    ] = None,
    target: Target = None,
    config: Config = None,
) -> None:
    """Run a benchmark file as a script, in a target and on opbench's harness."""
    from opbench_tasks.measure.reservations import reserve
    from opbench_tasks.measure.script import run_script
    from opbench_tasks.targets.resolve import resolve

    if not file.is_file():
        raise UsageError(f"{file} is no file. Name the benchmark file first, and then its flags")
    settings = settings_from(config, target=target)
    named = settings.target_named(settings.target)
    with (
        reserve(settings.timing),
        settings.cache.ready(resolve(named, settings.cache.downloads)) as ready,
    ):
        raise typer.Exit(run_script(ready, settings.timing, file, flags or []))


@app.command("import")
def import_results(
    files: Annotated[list[Path], Argument(help="CSV, JSON or console logs, of up to 20 MB each.")],
    date: Annotated[
        str | None,
        Option(metavar="YYYY-MM-DD", help="When they ran, where no time stamp says it."),
    ] = None,
    torch_version: Annotated[str | None, Option(help="The torch that they timed.")] = None,
    testbed: Annotated[str | None, Option(help="A name for the class of machine.")] = None,
    mode: Annotated[
        str, Option(help="eager, jit or compile, where the file does not say it.")
    ] = "eager",
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
) -> None:
    """Bring operator_benchmark's old results into the store, on the track `imported`."""
    from opbench_tasks.tools.importing.storing import import_files

    location = settings_from(config, store=store).store
    runs = import_files(location, files, date, torch_version, testbed, mode)
    print_rows([asdict(run) for run in runs], format, ["file", "run_id", "cases", "added"])
