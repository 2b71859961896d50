"""Shows a run's summary and progress in Prefect's UI."""

from collections.abc import Callable
from contextlib import suppress
from typing import cast
from uuid import UUID

import httpx
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)

from opbench_flows.blocks import read_block
from opbench_tasks.pipeline.publish import publish
from opbench_tasks.report.findings import RunReport
from opbench_tasks.summary.render import as_markdown, code_span
from opbench_tasks.summary.run import summarise


def show_and_publish(report: RunReport) -> list[str]:
    """Show the report's summary in Prefect's UI, and publish it to the configured destinations.

    Return the publishing failures. An unreachable Prefect server is ignored.
    """
    summary = summarise(report)
    with suppress(httpx.HTTPError):
        # The description is rendered as Markdown too.
        description = "".join(map(code_span, summary.first_line))
        create_markdown_artifact(as_markdown(summary), "opbench-summary", description)
    return publish(report, read_block)


class ProgressBars:
    """Creates a progress bar in Prefect's UI for each task of a shard.

    After one failed request, all bars are turned off, so that timing never waits for the server.
    """

    def __init__(self, shown: bool) -> None:
        self._shown = shown

    def new(self) -> Callable[[float], None]:
        bar = None

        def show(share: float) -> None:
            nonlocal bar
            try:
                if self._shown and bar:
                    update_progress_artifact(bar, 100 * share)
                elif self._shown:
                    bar = cast(UUID, create_progress_artifact(100 * share))
            except httpx.HTTPError:
                self._shown = False

        return show
