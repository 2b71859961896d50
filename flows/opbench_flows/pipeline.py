"""The flows: `opbench` plans, fans out to `opbench-shard` and ends with `opbench-report`."""

from collections.abc import Mapping
from contextlib import nullcontext
from datetime import UTC, datetime
from uuid import UUID

import httpx
from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import get_client
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run

from opbench_flows import runs
from opbench_flows.artifacts import ProgressBars, show_and_publish
from opbench_flows.bisection import bisect
from opbench_flows.context import PARENT_STAGES, current_stages
from opbench_flows.dispatch import Dispatch
from opbench_flows.heartbeats import beating
from opbench_probe.base.protocol import digest
from opbench_tasks.base.errors import WorkError
from opbench_tasks.pipeline.plan import resume_run
from opbench_tasks.pipeline.shard import ShardWork, run_shard
from opbench_tasks.pipeline.stages import ShardOutcomes, Stages
from opbench_tasks.pipeline.unattended import begin_run
from opbench_tasks.settings.sources import load_settings
from opbench_tasks.store.records import Batch, Plan
from opbench_tasks.store.store import Store


@flow(name="opbench")
def full(
    tag: str | None = None,
    operators: str | list[str] | None = None,
    device: str | list[str] | None = None,
    mode: str | list[str] | None = None,
    target: str | float | None = None,
    baseline: str | float | None = None,
    track: str | None = None,
    deadline_hours: float | None = None,
    schedule: str | None = None,
    run_id: str | None = None,
) -> str:
    """Time the chosen cases and report on them. With `run_id`, finish that run instead."""
    cases = {"tag": tag, "operators": operators, "device": device, "mode": mode}
    builds = {"target": target, "baseline": baseline, "track": track}
    stages = PARENT_STAGES.get() or DeployedStages(load_settings(), show_and_publish)
    PARENT_STAGES.set(stages)
    planned = plan(schedule, {**cases, **builds, "deadline_hours": deadline_hours}, run_id)
    stages.run(planned)
    return planned.run_id


@task(cache_policy=NO_CACHE)
def plan(schedule: str | None, parameters: Mapping[str, object], run_id: str | None) -> Plan:
    stages = current_stages()
    settings = stages.settings
    if not run_id:
        # Prefect gives a pendulum datetime, which loses a standard-library time zone in arithmetic.
        due = datetime.fromtimestamp(flow_run.scheduled_start_time.timestamp(), UTC)
        workers = runs.online_workers(settings.pools)
        planned = begin_run(settings, due, schedule, parameters, workers, stages.publish)
    elif isinstance(stages, DeployedStages):
        hours = parameters["deadline_hours"]
        planned = resume_run(settings.overridden(deadline_hours=hours), run_id, patient=True)
    else:  # `opbench run` has already planned or resumed the run.
        planned = Store(settings.store).read_plan(run_id)
    runs.stop_leftovers(planned.run_id, "The parent run was resumed")
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(flow_run.id, planned.run_id)
    return planned


@flow(name="opbench-shard", flow_run_name="{run_id} shard {number}")
def shard(run_id: str, number: int) -> None:
    bars = ProgressBars(shown=not PARENT_STAGES.get())

    def time_as_task(work: ShardWork, batch: Batch) -> None:
        # Prefect treats a run's name as a format string, so braces are escaped.
        name = f"{batch.op} on {batch.device}".replace("{", "{{").replace("}", "}}")
        time_batch.with_options(task_run_name=name)(work, batch, bars)

    with nullcontext() if PARENT_STAGES.get() else beating(UUID(flow_run.id)):
        run_shard(current_stages().settings, run_id, number, time_as_task, confirm)


@task(cache_policy=NO_CACHE, retries=1, retry_delay_seconds=5)
def time_batch(work: ShardWork, batch: Batch, bars: ProgressBars) -> None:
    work.time_batch(batch, bars.new())


@task(cache_policy=NO_CACHE)
def confirm(work: ShardWork) -> None:
    work.confirm()


@flow(name="opbench-report", flow_run_name="{run_id} report")
def report(run_id: str, outcomes: ShardOutcomes) -> list[str]:
    return current_stages().report(run_id, outcomes)


class SubflowStages(Stages):
    """Runs each stage as a Prefect subflow in this process."""

    def start_shard(self, run_id: str, number: int) -> None:
        shard(run_id, number)

    def start_report(self, run_id: str, outcomes: ShardOutcomes) -> list[str]:
        try:
            return report(run_id, outcomes)
        except httpx.HTTPError:  # If the server is down, still write the report to the store.
            return self.report(run_id, outcomes)

    def start_bisection(self, run_id: str, pool: str, alert_ids: list[str]) -> None:
        bisect(alert_ids, self.settings.bisect.budget_minutes)


class DeployedStages(SubflowStages):
    """Sends the shards and bisections to the work pools, and waits only for the shards."""

    def start_shards(self, plan: Plan, numbers: list[int]) -> ShardOutcomes:
        return Dispatch(plan, numbers).run()

    def start_bisection(self, run_id: str, pool: str, alert_ids: list[str]) -> None:
        parameters = {"alerts": alert_ids, "budget_minutes": self.settings.bisect.budget_minutes}
        name, once = f"opbench-bisect/{pool}", f"{run_id}-{digest(alert_ids)}"
        try:
            run_deployment(
                name, parameters=parameters, idempotency_key=once, timeout=0, as_subflow=False
            )
        except (ObjectNotFound, httpx.HTTPError) as error:
            raise WorkError(repr(error)) from None
