"""Runs the whole pipeline on this machine, either directly or through the Prefect flows."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import partial

from opbench_flows.blocks import read_block
from opbench_flows.server import asking_for_server, require_server, temporary_server
from opbench_tasks.base.errors import OpbenchError, WorkError
from opbench_tasks.base.wording import count
from opbench_tasks.measure.interpreters import interpreters_of
from opbench_tasks.pipeline.local_track import is_scheduled, local_track
from opbench_tasks.pipeline.plan import empty_plan, planning, resume_run
from opbench_tasks.pipeline.publish import publish
from opbench_tasks.pipeline.shard import skip_absent_devices
from opbench_tasks.pipeline.stages import Stages
from opbench_tasks.report.findings import RunReport
from opbench_tasks.settings.model import Settings
from opbench_tasks.store.store import Store

_ASIDE = (
    "The track %s has schedules, so this run goes to %s and is not posted. Pass --track %s to "
    "override this"
)
_log = logging.getLogger("opbench")


def run_locally(
    settings: Settings,
    resume: str | None,
    prefect: bool,
    track_is_chosen: bool,
    show: Callable[[RunReport], None],
) -> RunReport:
    """Run the pipeline here, pass its report to `show`, and return the report.

    If the run fails, its report is still shown before the error is raised.
    """
    threads = settings.target_named(settings.target).thread_count(settings.timing)
    settings.timing.pinned_cores(threads)
    # Errors reach the user as opbench's own messages.
    os.environ.setdefault("PREFECT_LOGGING_LEVEL", "CRITICAL")
    with ExitStack() as stack:
        has_server = stack.enter_context(asking_for_server())
        if prefect and not has_server():  # The server starts in the background during planning.
            stack.enter_context(temporary_server())
        _log.info("Planning")
        if resume:
            if has_server():
                require_server()
            plan = resume_run(settings, resume)
        else:
            if aside := not track_is_chosen and is_scheduled(settings):
                track, settings = (
                    settings.track,
                    settings.overridden(track=local_track(settings.track)),
                )
                _log.warning(_ASIDE, track, settings.track, track)
            empty = empty_plan(settings, datetime.now(UTC)).model_copy(update={"posted": not aside})
            with planning(settings, empty) as (plan, opened):
                # Check before storing the plan, or a failure would leave an unfinished run.
                if has_server():
                    require_server()
                Store(settings.store).start_run(plan)
                skip_absent_devices(settings, plan, opened)
                # Keep the planning interpreter alive for the shards to reuse.
                stack.enter_context(interpreters_of([opened.ready], settings.timing))
        _log.info("Run %s has %s", plan.run_id, count(plan.size, "case"))

        stages = Stages(settings, partial(publish, read_block=read_block))
        run: Callable[[], object] = partial(stages.run, plan)
        if prefect or has_server():
            _log.info("Running through Prefect")
            from opbench_flows import artifacts, context, pipeline

            require_server()
            stages = pipeline.SubflowStages(settings, artifacts.show_and_publish)
            context.PARENT_STAGES.set(stages)
            run = partial(pipeline.full, run_id=plan.run_id)
        try:
            run()
        except WorkError:
            with suppress(OpbenchError):
                show(stages.report_of(plan.run_id))
            raise
    show(report := stages.report_of(plan.run_id))
    return report
