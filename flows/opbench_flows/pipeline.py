"""The flows: `opbench` plans, fans out to `opbench-shard` and ends with `opbench-report`."""

from contextvars import ContextVar

from prefect import flow, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from opbench_flows.dispatch import run_on_pools
from opbench_tasks.errors import WorkError
from opbench_tasks.plan.stage import plan_run
from opbench_tasks.report.render import as_markdown
from opbench_tasks.report.stage import finish_run
from opbench_tasks.report.summary import summarise
from opbench_tasks.settings import Settings, load_settings
from opbench_tasks.shard.stage import ShardWork, open_shard
from opbench_tasks.store.records import Batch, Plan
from opbench_tasks.store.store import Store

# Set by `opbench run`, whose shards run in its own process. Settings are no flow parameter,
# since they name programs and files, and anyone who reaches the API can set parameters.
LOCAL_SETTINGS: ContextVar[Settings | None] = ContextVar("LOCAL_SETTINGS", default=None)


@flow(name="opbench")
def full(
    tag: str | None = None,
    operators: str | list[str] | None = None,
    device: str | list[str] | None = None,
    run_id: str | None = None,
) -> str:
    """Time the chosen cases and report on them. With `run_id`, finish that run instead."""
    settings = _settings().overridden(tag=tag, operators=operators, device=device)
    planned = Store(settings.store).read_plan(run_id) if run_id else plan(settings)
    failed, unserved = _run_here(planned) if LOCAL_SETTINGS.get() else run_on_pools(planned)
    report(planned.run_id, failed | unserved)
    if failed:
        raise WorkError("; ".join(failed.values()))
    return planned.run_id


@task(cache_policy=NO_CACHE)
def plan(settings: Settings) -> Plan:
    return plan_run(settings)


@flow(name="opbench-shard", flow_run_name="{run_id} shard {number}")
def shard(run_id: str, number: int) -> None:
    with open_shard(_settings(), run_id, number) as work:
        for batch in work.batches:
            # Prefect takes a run's name for a format string.
            name = f"{batch.op} on {batch.device}".replace("{", "{{").replace("}", "}}")
            time_batch.with_options(task_run_name=name)(work, batch)
        confirm(work)


@task(cache_policy=NO_CACHE, retries=1, retry_delay_seconds=5)
def time_batch(work: ShardWork, batch: Batch) -> None:
    work.time_batch(batch)


@task(cache_policy=NO_CACHE)
def confirm(work: ShardWork) -> None:
    work.confirm()


@flow(name="opbench-report", flow_run_name="{run_id} report")
def report(run_id: str, shard_problems: dict[int, str]) -> None:
    summary = summarise(finish_run(_settings(), run_id, shard_problems))
    create_markdown_artifact(as_markdown(summary), "opbench-summary", summary.headline)


def _settings() -> Settings:
    return LOCAL_SETTINGS.get() or load_settings()


def _run_here(planned: Plan) -> tuple[dict[int, str], dict[int, str]]:
    failed = {}
    for part in planned.shards:
        try:
            shard(planned.run_id, part.number)
        except Exception as error:
            failed[part.number] = f"shard {part.number} ({part.pool}) failed: {error}"
    return failed, {}
