"""`opbench doctor` and `opbench check-gpu`."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from opbench._formats import Format, emit, print_rows
from opbench._options import (
    Config,
    Output,
    StoreAt,
    settings_from,
)

if TYPE_CHECKING:
    from opbench_tasks.doctor.checks import Check

app = typer.Typer(rich_markup_mode=None)


@app.command()
def doctor(
    pool: Annotated[str | None, Option(help="The pool whose targets this machine runs.")] = None,
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
) -> None:
    """Check the store, the server, the pools, the targets and this machine's fitness for timing."""
    from opbench_flows.health import check_server
    from opbench_tasks.doctor.machine import check_machine
    from opbench_tasks.doctor.setup import check_disk, check_store, check_targets

    settings = settings_from(config, store=store)
    targets = list(check_targets(settings, pool))
    places = [*check_store(settings), *check_disk(settings), *check_server(settings)]
    _tell([*places, *targets, *check_machine(settings)], format)


@app.command()
def check_gpu(
    python: Annotated[
        str | None, Argument(help="The interpreter or environment to check, if not this one.")
    ] = None,
    config: Config = None,
    format: Output = Format.TABLE,
) -> None:
    """Check that timing can be trusted on this GPU. It needs neither Prefect nor boto3."""
    from opbench_tasks.doctor import gpu
    from opbench_tasks.measure.target import Target
    from opbench_tasks.measure.timing import Timing

    own = settings_from(config).timing
    timing = Timing(lock_folder=own.lock_folder, cores=own.cores)
    _tell(gpu.check_gpu(Target(python or "current", python), timing=timing), format)


def _tell(checks: Iterable["Check"], format: Format) -> None:
    rows = [asdict(check) for check in checks]
    if format is Format.TABLE:
        width = max(len(row["check"]) for row in rows)
        for row in rows:
            emit(f"{row['status']:7} {row['check']:{width}}  {row['found']}\n")
            emit(f"{'':{width + 9}} → {row['remedy']}\n" * bool(row["remedy"]))
    else:
        print_rows(rows, format, brief=list(rows[0]))
    raise typer.Exit(any(row["status"] == "failed" for row in rows))
