"""`opbench stage` and its subcommands."""

from datetime import UTC, datetime
from typing import Annotated

import typer
from typer import Option

from opbench._formats import Format, print_rows, print_summary
from opbench._options import (
    Config,
    Device,
    Mode,
    Operators,
    Tag,
    Track,
    settings_from,
)
from opbench_tasks.errors import WorkError

app = typer.Typer(
    help="One stage of a run, for a scheduler other than Prefect.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command()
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


@app.command()
def shard(run_id: str, number: int, config: Config = None) -> None:
    """Time what the store lacks of one shard."""
    from opbench_tasks.shard.stage import run_shard

    run_shard(settings_from(config), run_id, number)


@app.command()
def report(run_id: str, config: Config = None) -> None:
    """End a run, post its summary and print it as Markdown. Fail if a shard or a post did."""
    from opbench_flows.blocks import read_block
    from opbench_tasks.publish import publish
    from opbench_tasks.report.stage import finish_run
    from opbench_tasks.store.store import Store
    from opbench_tasks.summary.run import summarise

    settings = settings_from(config)
    problems = Store(settings.store).read_plan(run_id).blame("it did not finish")
    found = finish_run(settings, run_id, problems)
    print_summary(summarise(found), Format.MARKDOWN)
    if failures := [*found.shard_problems.values(), *publish(found, read_block)]:
        raise WorkError("; ".join(failures))
