"""`opbench doctor` and `opbench check-gpu`."""

from collections.abc import Iterable
from dataclasses import asdict
from itertools import chain
from typing import Annotated

import typer
from typer import Argument, Option

from opbench._formats import Format, emit, print_rows
from opbench._options import Config, Output, StoreAt, settings_from
from opbench_probe.choices import unknown
from opbench_tasks.base.errors import UsageError
from opbench_tasks.tools.doctor.checks import Check, CheckStatus

app = typer.Typer(rich_markup_mode=None)


@app.command()
def doctor(
    pool: Annotated[str | None, Option(help="The pool whose targets this machine runs.")] = None,
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
    post: Annotated[bool, Option("--post", help="Send each destination a test message.")] = False,
) -> None:
    """Check the set-up, from the store to the cases, and this machine's fitness for timing."""
    from opbench_flows.blocks import read_block
    from opbench_flows.health import check_server
    from opbench_tasks.tools.doctor import setup
    from opbench_tasks.tools.doctor.machine import check_machine

    settings = settings_from(config, store=store)
    if pool and pool not in settings.pools:
        raise UsageError(unknown("pool", pool, settings.pools))
    checks = chain(
        setup.check_store(settings),
        setup.check_disk(settings),
        check_server(settings),
        (setup.check_posting if post else setup.check_destinations)(settings, read_block),
        setup.check_targets(settings, pool),
        setup.check_cases(settings, pool),
        check_machine(settings),
    )
    _print_checks(checks, format)


@app.command()
def check_gpu(
    python: Annotated[
        str | None, Argument(help="The interpreter or environment to check, if not this one.")
    ] = None,
    config: Config = None,
    format: Output = Format.TABLE,
) -> None:
    """Check that timing can be trusted on this GPU. It needs neither Prefect nor boto3."""
    from opbench_tasks.measure.target import Target
    from opbench_tasks.measure.timing import Timing
    from opbench_tasks.tools.doctor import gpu

    own = settings_from(config).timing
    timing = Timing(lock_folder=own.lock_folder, cores=own.cores)
    _print_checks(gpu.check_gpu(Target(python or "current", python), timing=timing), format)


def _print_checks(checks: Iterable[Check], format: Format) -> None:
    """A table has each line as soon as it is known, since some checks install a target."""
    rows = []
    for check in checks:
        rows.append(asdict(check))
        if format is Format.TABLE:
            emit(f"{check.status:7} {check.check:18} {check.found}\n")
            emit(f"{'':26} → {check.remedy}\n" if check.remedy else "")
    if format is not Format.TABLE:
        print_rows(rows, format, brief=list(rows[0]))
    raise typer.Exit(any(row["status"] == CheckStatus.FAILED for row in rows))
