"""`opbench doctor` and `opbench check-gpu`."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from opbench._formats import Format, emit, print_rows
from opbench._options import Config, Output, StoreAt, settings_from
from opbench_probe.base.choices import split_names, unknown
from opbench_tasks.base.errors import UsageError
from opbench_tasks.tools.doctor.checks import Check, CheckStatus

if TYPE_CHECKING:
    from opbench_tasks.measure.timing import Timing

app = typer.Typer(rich_markup_mode=None)


@app.command()
def doctor(
    pool: Annotated[str | None, Option(help="Check this machine as a worker of that pool.")] = None,
    config: Config = None,
    store: StoreAt = None,
    format: Output = Format.TABLE,
    post: Annotated[bool, Option("--post", help="Send each destination a test message.")] = False,
) -> None:
    """Check the store, the destinations, the targets, the suite and this machine's noise."""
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
        str | None, Argument(help="The interpreter or environment to check (default: this one).")
    ] = None,
    config: Config = None,
    format: Output = Format.TABLE,
    device: Annotated[
        str | None, Option(help="The device to check (default: the first accelerator).")
    ] = None,
    imports: Annotated[
        str, Option(metavar="A,B", help="Modules to import so that torch has the device.")
    ] = "",
    report: Annotated[
        Path, Option(metavar="FILE", help="Write all measurements to this JSON file.")
    ] = Path("opbench-gpu-report.json"),
) -> None:
    """Check that timing can be trusted on this GPU. It needs no Prefect, boto3 or pydantic."""
    from opbench_tasks.measure.target import Target
    from opbench_tasks.tools.doctor import gpu

    target = Target(python or "current", python, imports=tuple(split_names(imports)))
    found: dict[str, Any] = {}
    if not os.access(report if report.exists() else report.absolute().parent, os.W_OK):
        raise UsageError(f"--report: {report} cannot be written")

    def saving_the_report(checks: Iterable[Check]) -> Iterator[Check]:
        """Save the report after each check, in case a later one crashes the machine."""
        for check in checks:
            report.write_text(json.dumps(found, indent=1, default=str))
            yield check
        logging.getLogger("opbench").info("Wrote %s", report)

    _print_checks(
        saving_the_report(gpu.check_gpu(target, device, _lock_and_cores(config), found)), format
    )


def _lock_and_cores(config: Path | None) -> "Timing":
    """Read only `timing.lock_folder` and `timing.cores` from the settings.

    Without a config file this avoids pydantic, which `check-gpu` must not require.
    """
    from opbench_tasks.measure.timing import Timing

    if config or os.environ.get("OPBENCH_CONFIG"):
        timing = settings_from(config).timing
        return Timing(lock_folder=timing.lock_folder, cores=timing.cores)
    cores = split_names(os.environ.get("OPBENCH_TIMING__CORES", ""))
    if not all(core.isdecimal() for core in cores):
        raise UsageError("OPBENCH_TIMING__CORES takes numbers, such as 2,3")
    folder = os.environ.get("OPBENCH_TIMING__LOCK_FOLDER") or Timing.lock_folder
    return Timing(lock_folder=folder, cores=tuple(map(int, cores)))


def _print_checks(checks: Iterable[Check], format: Format) -> None:
    """Print the checks, and exit with 1 if one has failed.

    A table is printed line by line, since a check that installs a target takes minutes.
    """
    rows = []
    for check in checks:
        rows.append(asdict(check))
        if format is Format.TABLE:
            emit(f"{check.status:7} {check.check:18} {check.found}\n")
            emit(f"{'':26} → {check.remedy}\n" if check.remedy else "")
    if format is not Format.TABLE:
        print_rows(rows, format, brief=list(rows[0]))
    raise typer.Exit(any(row["status"] == CheckStatus.FAILED for row in rows))
