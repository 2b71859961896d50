"""The maintenance flows: `opbench-watch` and `opbench-compact`."""

from datetime import UTC, datetime

from prefect import flow

from opbench_flows import runs
from opbench_flows.artifacts import show_and_publish
from opbench_flows.blocks import read_block
from opbench_flows.context import current_stages
from opbench_tasks.base.errors import WorkError, raise_if_any
from opbench_tasks.pipeline.publish import catch_up
from opbench_tasks.pipeline.unattended import report_dead_runs
from opbench_tasks.store import compaction
from opbench_tasks.store.store import Store
from opbench_tasks.trends.pairs import compact_pairs


@flow(name="opbench-watch")
def watch() -> None:
    """Report scheduled runs that died or never started, and send any overdue posts.

    Finished bisections are also recorded in their alerts. The flow fails if it finds a dead run, or
    if any of this fails.
    """
    settings = (stages := current_stages()).settings
    failures = catch_up(settings, read_block) + stages.record_bisections()
    for found in report_dead_runs(settings, datetime.now(UTC)):
        failures += [f"run {found.plan.run_id} died or never started", *show_and_publish(found)]
        runs.stop_leftovers(found.plan.run_id, "The parent run died")
    raise_if_any(failures)


@flow(name="opbench-compact")
def compact() -> None:
    """Update the store's index, and fail if any file in the store is damaged or not opbench's."""
    folders = list(compaction.compact(Store(current_stages().settings.store), compact_pairs))
    if skipped := [key for folder in folders for key in folder.skipped]:
        raise WorkError(f"these files are damaged, or not opbench's: {', '.join(skipped)}")
