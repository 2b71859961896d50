"""Writes a report's dashboard and sends its posts. If one fails, the others still go ahead."""

import logging
from datetime import UTC, datetime

from opbench_tasks.base.errors import OpbenchError, in_words
from opbench_tasks.outputs.dashboard.page import store_dashboard
from opbench_tasks.outputs.post.posting import post, post_overdue
from opbench_tasks.outputs.post.secrets import ReadBlock
from opbench_tasks.report.findings import RunReport
from opbench_tasks.settings.model import Settings


def publish(report: RunReport, read_block: ReadBlock) -> list[str]:
    """Store the dashboard and send the posts. Return what has failed."""
    failures = []
    try:
        store_dashboard(report)
    except Exception as error:
        failures.append(f"the dashboard was not written: {in_words(error)}")
    earlier = catch_up(report.settings, read_block, but=report.plan.run_id)
    postings = post(report, read_block) if report.plan.posted else []
    failures += [posting.failure for posting in postings if posting.failure]
    for failure in earlier + failures:
        logging.getLogger("opbench").error("%s", failure)
    return failures


def catch_up(settings: Settings, read_block: ReadBlock, but: str = "") -> list[str]:
    """Send the posts that earlier runs failed to send, and return those that failed again."""
    try:
        postings = post_overdue(settings, datetime.now(UTC), read_block, but)
    except OpbenchError as error:
        return [str(error)]
    return [posting.failure for posting in postings if posting.failure]
