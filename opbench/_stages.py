"""`opbench stage` and its subcommands."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from opbench._formats import Format, print_rows
from opbench._options import Config, Device, Mode, Operators, Tag, Track, settings_from
from opbench._report import print_report
from opbench_probe.base.choices import unknown
from opbench_tasks.base.errors import UsageError, raise_if_any

if TYPE_CHECKING:
    from opbench_tasks.pipeline.stages import Stages

RunId = Annotated[str, Argument(help="The run's id, as `opbench stage plan` printed it.")]
ShardNumber = Annotated[int, Argument(help="The shard's number in that plan.")]

app = typer.Typer(
    help="Run one stage of a run, from a scheduler other than Prefect.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command()
def plan(
    tag: Tag = None,
    operators: Operators = None,
    device: Device = None,
    mode: Mode = None,
    target: Annotated[str | None, Option(help="The build to time: a name under [targets].")] = None,
    baseline: Annotated[
        str | None, Option(help="A name under [targets] to compare with, or `none`.")
    ] = None,
    track: Track = None,
    config: Config = None,
) -> None:
    """Plan a run, and print its shards as JSON."""
    from opbench_tasks.pipeline.unattended import begin_run

    cases = {"tag": tag, "operators": operators, "device": device, "mode": mode}
    parameters = {**cases, "target": target, "baseline": baseline, "track": track}
    stages = _stages(config)
    planned = begin_run(stages.settings, datetime.now(UTC), None, parameters, {}, stages.publish)
    rows = [{"run_id": planned.run_id, "shard": s.number, "pool": s.pool} for s in planned.shards]
    print_rows(rows, Format.JSON, brief=[])


@app.command()
def shard(run_id: RunId, number: ShardNumber, config: Config = None) -> None:
    """Time the cases of one shard that have no result in the store yet."""
    _stages(config).start_shard(run_id, number)


@app.command()
def report(run_id: RunId, config: Config = None) -> None:
    """Finish a run, post its summary and print it as Markdown. Fail if a shard or a post failed."""
    from opbench_tasks.pipeline.stages import ShardOutcomes
    from opbench_tasks.store.store import Store

    stages = _stages(config)
    planned = Store(stages.settings.store).read_plan(run_id)
    outcomes = ShardOutcomes(planned.problem_for_every_shard("it did not finish"))
    failures = stages.report(run_id, outcomes)
    print_report(stages.report_of(run_id), Format.MARKDOWN)
    raise_if_any(failures)


@app.command()
def bisect(
    run_id: RunId,
    pool: Annotated[str | None, Option(help="Only the alerts that this pool timed.")] = None,
    config: Config = None,
) -> None:
    """Bisect a reported run's new alerts, for as long as bisect.budget_minutes allows."""
    stages = _stages(config)
    if pool and pool not in stages.settings.pools:
        raise UsageError(unknown("pool", pool, stages.settings.pools))
    failures = stages.bisect_new_alerts(run_id, pool)
    raise_if_any(failures if pool else failures + stages.record_bisections())


@app.command()
def record(config: Config = None) -> None:
    """Add the results of `stage bisect --pool` to their alerts, and post those alerts again."""
    raise_if_any(_stages(config).record_bisections())


def _stages(config: Path | None) -> "Stages":
    from opbench_flows.blocks import read_block
    from opbench_tasks.pipeline.publish import publish
    from opbench_tasks.pipeline.stages import Stages

    return Stages(settings_from(config), lambda report: publish(report, read_block))
