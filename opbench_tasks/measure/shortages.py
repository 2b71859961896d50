"""The ways in which a probe runs out of memory."""

import re
from enum import Enum, auto

from opbench_probe.base.protocol import DEVICE_IS_FULL, HOST_IS_FULL


class Shortage(Enum):
    PAST_ITS_LIMIT = auto()  # It was ended for holding more than its share.
    DEVICE_REFUSED = auto()
    HOST_REFUSED = auto()
    KILLED = auto()  # By the signal that the system sends when it runs out. Anyone may send that.


def shortage_in(error: str) -> Shortage | None:
    """Recognise an allocator's error."""
    if re.search(DEVICE_IS_FULL, error):
        return Shortage.DEVICE_REFUSED
    return Shortage.HOST_REFUSED if re.search(HOST_IS_FULL, error) else None
