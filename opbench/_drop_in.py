"""The commands `script` and `import`, for users of PyTorch's operator_benchmark."""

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
    file: Annotated[Path, Argument(help="A benchmark file, or a file that imports several.")],
    flags: Annotated[
        list[str] | None, Argument(help="Flags of operator_benchmark. `-- --help` lists them.")
    ] = None,
    target: Target = None,
    config: Config = None,
) -> None:
    """Run an operator_benchmark file as a script in a target, using opbench's timing."""
    from opbench_tasks.measure.reservations import reserve
    from opbench_tasks.measure.script import run_script
    from opbench_tasks.targets.resolve import resolve

    if not file.is_file():
        raise UsageError(f"{file} is not a file. Name the benchmark file first, and then its flags")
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
        Option(metavar="YYYY-MM-DD", help="The day of the run, if the file has no timestamp."),
    ] = None,
    torch_version: Annotated[
        str | None, Option(help="The version of torch that was timed.")
    ] = None,
    testbed: Annotated[
        str | None, Option(help="A name for the kind of machine that ran them.")
    ] = None,
    mode: Annotated[
        str, Option(help="The mode, if the file does not give it: eager, jit or compile.")
    ] = "eager",
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
) -> None:
    """Import results of operator_benchmark into the store, on the track `imported`."""
    from opbench_tasks.tools.importing.storing import import_files

    location = settings_from(config, store=store).store
    runs = import_files(location, files, date, torch_version, testbed, mode)
    print_rows([asdict(run) for run in runs], format, ["file", "run_id", "cases", "added"])
