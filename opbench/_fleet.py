"""The commands `deploy`, `watch` and `compact`, which set up and maintain a nightly."""

from dataclasses import asdict
from datetime import UTC, datetime

import typer

from opbench._formats import Format, emit, print_rows, print_summary
from opbench._options import (
    Baseline,
    Config,
    Exclude,
    Output,
    StoreAt,
    Suite,
    Target,
    Track,
    settings_from,
    store_from,
)
from opbench_tasks.base.errors import WorkError

app = typer.Typer(rich_markup_mode=None)


@app.command()
def deploy(
    suite: Suite = None,
    exclude: Exclude = None,
    config: Config = None,
    store: StoreAt = None,
    target: Target = None,
    baseline: Baseline = None,
    track: Track = None,
) -> None:
    """Create or update the work pools, deployments and schedules on the Prefect server."""
    places = {"store": store, "target": target, "baseline": baseline, "track": track}
    settings = settings_from(config, suite=suite, exclude=exclude, **places)

    from opbench_flows import deployments

    for deployment, pool in deployments.deploy(settings).items():
        emit(f"{deployment} runs on the pool {pool}\n")
    for name, schedule in settings.schedules.items():
        due = next(schedule.times_after(datetime.now(UTC)))
        emit(f"The schedule {name} is next due at {due:%Y-%m-%d %H:%M %Z}\n")
    emit(f"Results go to {settings.store}. Start a run: prefect deployment run opbench/full\n")


@app.command()
def watch(config: Config = None, store: StoreAt = None) -> None:
    """Report each run that died or never started, and retry the posts that were not delivered."""
    from opbench_flows.blocks import read_block
    from opbench_tasks.pipeline.bisection import reports_with_new_answers
    from opbench_tasks.pipeline.publish import catch_up, publish
    from opbench_tasks.pipeline.unattended import report_dead_runs
    from opbench_tasks.summary.run import summarise

    settings, found = settings_from(config, store=store), False
    failures = catch_up(settings, read_block)
    for report in reports_with_new_answers(settings):
        failures += publish(report, read_block)
    for report in report_dead_runs(settings, datetime.now(UTC)):
        print_summary(summarise(report), Format.TABLE)
        failures += publish(report, read_block)
        found = True
    if failures:
        raise WorkError("\n".join(failures))
    raise typer.Exit(found)


@app.command()
def compact(config: Config = None, store: StoreAt = None, format: Output = Format.TABLE) -> None:
    """Rebuild the index that makes look-ups fast. It is safe to interrupt, and during a run."""
    from opbench_tasks.store import compaction
    from opbench_tasks.trends.pairs import compact_pairs

    folders = compaction.compact(store_from(config, store), compact_pairs)
    rows = [asdict(folder) for folder in folders]
    rows = [row for row in rows if row["files_removed"] or row["files_written"] or row["skipped"]]
    if not rows and format in (Format.TABLE, Format.MARKDOWN):
        emit("Nothing to do.\n")
    else:
        print_rows(rows, format, ["folder", "files_removed", "files_written", "rows_written"])
