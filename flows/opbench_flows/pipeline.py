"""The flows: `opbench` plans, fans out to `opbench-shard` and ends with `opbench-report`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime

import httpx
from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import get_client
from prefect.runtime import flow_run

from opbench_flows import runs
from opbench_flows.artifacts import ProgressBars, show_and_publish
from opbench_flows.bisection import start_bisections
from opbench_flows.context import LOCAL_SETTINGS, current_settings
from opbench_flows.dispatch import Dispatch, Fates
from opbench_tasks.errors import WorkError
from opbench_tasks.plan.stage import resume_run
from opbench_tasks.report.stage import finish_run
from opbench_tasks.shard.stage import ShardWork, open_shard, unfinished_shards
from opbench_tasks.store.records import Batch, Plan
from opbench_tasks.unattended import NotPlanned, begin_run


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
    planned = plan(schedule, {**cases, **builds, "deadline_hours": deadline_hours}, run_id)
    with _reporting_if_stopped(planned):
        fates = _run_shards(planned)
    try:
        problems, unposted = report(planned.run_id, fates.problems, fates.restarts)
    except httpx.HTTPError:  # The store gets its report without the server.
        problems, unposted = report.fn(planned.run_id, fates.problems, fates.restarts)
    unposted += start_bisections(planned.run_id)
    # A pool with no worker fails the run only if there is no rest that could have completed.
    excused = fates.unserved if len(fates.unserved) < len(planned.shards) else ()
    if failures := [why for number, why in problems.items() if number not in excused] + unposted:
        raise WorkError("; ".join(dict.fromkeys(failures)))
    return planned.run_id


@task(cache_policy=NO_CACHE)
def plan(schedule: str | None, parameters: Mapping[str, object], run_id: str | None) -> Plan:
    settings = current_settings()
    if run_id:
        hours = parameters["deadline_hours"]
        planned = resume_run(settings.overridden(deadline_hours=hours), run_id, patient=True)
    else:
        # Prefect's is a pendulum time, which loses a standard time zone in arithmetic.
        due = datetime.fromtimestamp(flow_run.scheduled_start_time.timestamp(), UTC)
        workers = runs.online_workers(settings.pools)
        try:
            planned = begin_run(settings, due, schedule, parameters, workers)
        except NotPlanned as failure:
            show_and_publish(failure.report)
            raise
    runs.stop_leftovers(planned.run_id, "Its run was resumed")
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(flow_run.id, planned.run_id)
    return planned


@flow(name="opbench-shard", flow_run_name="{run_id} shard {number}")
def shard(run_id: str, number: int) -> None:
    bars = ProgressBars(shown=not LOCAL_SETTINGS.get())
    with open_shard(current_settings(), run_id, number) as work:
        for batch in work.batches:
            # Prefect takes a run's name for a format string.
            name = f"{batch.op} on {batch.device}".replace("{", "{{").replace("}", "}}")
            time_batch.with_options(task_run_name=name)(work, batch, bars)
        confirm(work)


@task(cache_policy=NO_CACHE, retries=1, retry_delay_seconds=5)
def time_batch(work: ShardWork, batch: Batch, bars: ProgressBars) -> None:
    work.time_batch(batch, bars.new())


@task(cache_policy=NO_CACHE)
def confirm(work: ShardWork) -> None:
    work.confirm()


@flow(name="opbench-report", flow_run_name="{run_id} report")
def report(
    run_id: str, shard_problems: dict[int, str], restarts: list[str]
) -> tuple[dict[int, str], list[str]]:
    """Returns the problems of the shards that did not finish after all, and those of posting."""
    found = finish_run(current_settings(), run_id, shard_problems, restarts)
    return dict(found.shard_problems), show_and_publish(found)


@contextmanager
def _reporting_if_stopped(planned: Plan) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        cause = f"failed: {error!r}" if isinstance(error, Exception) else "was cancelled"
        why = f"the run {cause}"
        report.fn(planned.run_id, planned.blame(why), [])  # Prefect starts no flow under it now.
        raise


def _run_shards(planned: Plan) -> Fates:
    numbers = unfinished_shards(current_settings(), planned)
    if not LOCAL_SETTINGS.get():
        return Dispatch(planned, numbers).run()
    failed = {}
    for number in numbers:
        try:
            shard(planned.run_id, number)
        except Exception as error:
            failed[number] = planned.shards[number].problem(error)
    return Fates(failed)
