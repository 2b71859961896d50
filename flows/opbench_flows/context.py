"""The settings under which a flow runs."""

import logging
from contextvars import ContextVar

from opbench_tasks.settings.model import Settings
from opbench_tasks.settings.sources import load_settings

# Set by `opbench run`, whose shards run in its own process. Settings are no flow parameter,
# since they name programs and files, and anyone who reaches the API can set parameters.
LOCAL_SETTINGS: ContextVar[Settings | None] = ContextVar("LOCAL_SETTINGS", default=None)

logging.getLogger("opbench").setLevel(logging.INFO)  # An install must show in a flow run's log.


def current_settings() -> Settings:
    return LOCAL_SETTINGS.get() or load_settings()
