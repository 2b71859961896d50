"""The commands that set up a fleet and keep it well."""

from collections.abc import Iterable
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from opbench._formats import Format, emit, print_rows, print_summary
from opbench._options import (
    Baseline,
    Config,
    Device,
    Mode,
    Operators,
    Output,
    StoreAt,
    Suite,
    Tag,
    Target,
    Track,
    settings_from,
)
from opbench_tasks.errors import WorkError

if TYPE_CHECKING:
    from opbench_tasks.doctor.checks import Check

app = typer.Typer(rich_markup_mode=None)
stages = typer.Typer(
    help="One stage of a run, for a scheduler other than Prefect.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.add_typer(stages, name="stage")


@app.command()
def deploy(
    suite: Suite = None,
    config: Config = None,
    store: StoreAt = None,
    target: Target = None,
    baseline: Baseline = None,
    track: Track = None,
) -> None:
    """Create or update the work pools, deployments and schedules on the Prefect server."""
    places = {"store": store, "target": target, "baseline": baseline, "track": track}
    settings = settings_from(config, suite=suite, **places)

    from opbench_flows import deployments

    for deployment, pool in deployments.deploy(settings).items():
        emit(f"{deployment} runs on the pool {pool}\n")
    for name, schedule in settings.schedules.items():
        due = next(schedule.times_after(datetime.now(UTC)))
        emit(f"The schedule {name} is next due at {due:%Y-%m-%d %H:%M %Z}\n")
    emit(f"Results go to {settings.store}. Start a run: prefect deployment run opbench/full\n")


@app.command()
def watch(config: Config = None, store: StoreAt = None) -> None:
    """Report the runs that died or never started, each once, and post what is still owed."""
    from opbench_flows.blocks import read_block
    from opbench_tasks.publish import catch_up, publish
    from opbench_tasks.report.summary import summarise
    from opbench_tasks.unattended import report_silences

    settings, found = settings_from(config, store=store), False
    failures = catch_up(settings, read_block)
    for report in report_silences(settings, datetime.now(UTC)):
        print_summary(summarise(report), Format.TABLE)
        failures += publish(report, read_block)
        found = True
    if failures:
        raise WorkError("\n".join(failures))
    raise typer.Exit(found)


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
    from opbench_tasks.doctor.setup import check_store, check_targets

    settings = settings_from(config, store=store)
    targets = list(check_targets(settings, pool))
    _tell(
        [*check_store(settings), *check_server(settings), *targets, *check_machine(settings)],
        format,
    )


@app.command()
def check_gpu(
    python: Annotated[
        str | None, Argument(help="The interpreter or environment to check, if not this one.")
    ] = None,
    format: Output = Format.TABLE,
) -> None:
    """Check that timing can be trusted on this GPU. It needs neither Prefect nor boto3."""
    from opbench_tasks.doctor import gpu
    from opbench_tasks.measure.target import Target

    _tell(gpu.check_gpu(Target(python or "current", python)), format)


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


@stages.command()
def plan(
    tag: Tag = None,
    operators: Operators = None,
    device: Device = None,
    mode: Mode = None,
    target: Annotated[str | None, Option(help="A name under [targets].")] = None,
    baseline: Annotated[str | None, Option(help="Likewise, or none.")] = None,
    track: Track = None,
    config: Config = None,
) -> None:
    """Plan a run, and print its shards as JSON."""
    from opbench_flows.blocks import read_block
    from opbench_tasks.publish import publish
    from opbench_tasks.unattended import NotPlanned, begin_run

    cases = {"tag": tag, "operators": operators, "device": device, "mode": mode}
    parameters = {**cases, "target": target, "baseline": baseline, "track": track}
    try:
        planned = begin_run(settings_from(config), datetime.now(UTC), None, parameters, workers={})
    except NotPlanned as failure:
        publish(failure.report, read_block)
        raise
    rows = [{"run_id": planned.run_id, "shard": s.number, "pool": s.pool} for s in planned.shards]
    print_rows(rows, Format.JSON, brief=[])


@stages.command()
def shard(run_id: str, number: int, config: Config = None) -> None:
    """Time what the store lacks of one shard."""
    from opbench_tasks.shard.stage import run_shard

    run_shard(settings_from(config), run_id, number)


@stages.command()
def report(run_id: str, config: Config = None) -> None:
    """End a run, post its summary and print it as Markdown. Fail if a shard or a post did."""
    from opbench_flows.blocks import read_block
    from opbench_tasks.publish import publish
    from opbench_tasks.report.stage import finish_run
    from opbench_tasks.report.summary import summarise
    from opbench_tasks.store.store import Store

    settings = settings_from(config)
    problems = Store(settings.store).read_plan(run_id).blame("it did not finish")
    found = finish_run(settings, run_id, problems)
    print_summary(summarise(found), Format.MARKDOWN)
    if failures := [*found.shard_problems.values(), *publish(found, read_block)]:
        raise WorkError("; ".join(failures))
