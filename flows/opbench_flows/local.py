"""Runs the whole pipeline on this machine, through the same flow as a deployed run."""

import logging

from opbench_flows.server import require_server, some_server
from opbench_tasks.errors import WorkError
from opbench_tasks.plan.stage import plan_run, resume_run
from opbench_tasks.settings.model import Settings
from opbench_tasks.wording import count

_log = logging.getLogger("opbench")


def run_locally(settings: Settings, resume: str | None) -> tuple[str, WorkError | None]:
    """The run's id, and its failure if it had one: what it did measure is still worth a report."""
    threads = settings.target_named(settings.target).thread_count(settings.timing)
    settings.timing.pinned_cores(threads)
    with some_server():
        # Planning overlaps the server's start, and a wrong name is reported without that wait.
        _log.info("Planning")
        plan = resume_run(settings, resume) if resume else plan_run(settings)
        _log.info("Run %s has %s; waiting for Prefect", plan.run_id, count(plan.size, "case"))

        from opbench_flows.context import LOCAL_SETTINGS
        from opbench_flows.pipeline import full

        require_server()
        LOCAL_SETTINGS.set(settings)
        try:
            full(run_id=plan.run_id)
        except WorkError as failure:
            return plan.run_id, failure
        return plan.run_id, None
