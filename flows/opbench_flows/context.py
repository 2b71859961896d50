"""The stages, and with them the settings, under which a flow runs."""

import logging
from contextvars import ContextVar

from opbench_flows.artifacts import show_and_publish
from opbench_tasks.pipeline.stages import Stages
from opbench_tasks.settings.sources import load_settings

# Set for the flows that run in their parent's process. Settings are no flow parameter, since they
# name programs and files, and anyone who reaches the API can set parameters.
PARENT_STAGES: ContextVar[Stages | None] = ContextVar("PARENT_STAGES", default=None)

logging.getLogger("opbench").setLevel(logging.INFO)  # An install must show in a flow run's log.


def current_stages() -> Stages:
    return PARENT_STAGES.get() or Stages(load_settings(), show_and_publish)
