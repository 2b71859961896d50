"""The ways in which a probe runs out of memory."""

import re
from enum import Enum, auto

# Allocators raise plain errors, so only their words tell. The first are CUDA's and cuBLAS's.
_OF_A_DEVICE = re.compile(r"out of memory|ALLOC_FAILED")
_OF_THE_HOST = re.compile(r"can't allocate memory|MemoryError")


class Shortage(Enum):
    PAST_ITS_LIMIT = auto()  # It was ended for holding more than its share.
    DEVICE_REFUSED = auto()
    HOST_REFUSED = auto()
    KILLED = auto()  # By the signal that the system sends when it runs out. Anyone may send that.


def shortage_in(error: str) -> Shortage | None:
    """Recognise an allocator's error."""
    if _OF_A_DEVICE.search(error):
        return Shortage.DEVICE_REFUSED
    return Shortage.HOST_REFUSED if _OF_THE_HOST.search(error) else None
