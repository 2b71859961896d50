"""The ways in which a probe runs out of memory."""

import re
from enum import Enum, auto

from opbench_probe.base.protocol import DEVICE_IS_FULL, HOST_IS_FULL


class Shortage(Enum):
    PAST_ITS_LIMIT = auto()  # opbench killed the probe for exceeding its memory limit.
    DEVICE_REFUSED = auto()
    HOST_REFUSED = auto()
    # The probe got SIGKILL, which usually but not always means that the system ran out of memory.
    KILLED = auto()


def shortage_in(error: str) -> Shortage | None:
    """Return the kind of memory shortage that an error message reports, or None."""
    if re.search(DEVICE_IS_FULL, error):
        return Shortage.DEVICE_REFUSED
    return Shortage.HOST_REFUSED if re.search(HOST_IS_FULL, error) else None
