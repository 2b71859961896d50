"""Provides the current flow with its `Stages` object, which holds the settings."""

import logging
from contextvars import ContextVar

from opbench_flows.artifacts import show_and_publish
from opbench_tasks.pipeline.stages import Stages
from opbench_tasks.settings.sources import load_settings

# Set for the flows that run in their parent's process. The settings are not a flow parameter,
# because they name programs and files, and anyone who can reach the API can set parameters.
PARENT_STAGES: ContextVar[Stages | None] = ContextVar("PARENT_STAGES", default=None)

logging.getLogger("opbench").setLevel(logging.INFO)  # So that installs appear in a flow run's log.


def current_stages() -> Stages:
    return PARENT_STAGES.get() or Stages(load_settings(), show_and_publish)
