"""What a run shows in Prefect's UI."""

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
    """Show the summary if the server answers, publish the report, and return what has failed."""
    summary = summarise(report)
    with suppress(httpx.HTTPError):
        description = "".join(map(code_span, summary.first_line))  # It is Markdown too.
        create_markdown_artifact(as_markdown(summary), "opbench-summary", description)
    return publish(report, read_block)


class ProgressBars:
    """A bar for each task of a shard, until the server fails: timing must not wait for it."""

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
