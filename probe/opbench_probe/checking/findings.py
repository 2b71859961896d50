"""The exceptions that end an output check early."""

from __future__ import annotations

import re

from opbench_probe.base.protocol import DEVICE_IS_FULL, HOST_IS_FULL
from opbench_probe.messages.checking import CALL_FAILS, NO_MEMORY, NO_TIME


class Fault(Exception):
    """The checked call is wrong in a way that no tolerance can excuse."""


class Unchecked(Exception):
    """The check cannot be made. `is_own_fault` says that only the checked side prevents it."""

    def __init__(self, why: str, cause: str, is_own_fault: bool = False) -> None:
        super().__init__(why)
        self.cause, self.is_own_fault = cause, is_own_fault


class CallFails(Exception):
    """One side's call raised an exception, or its probe died. `is_own` means the checked side."""

    def __init__(self, words: str, cause: str, is_own: bool = False) -> None:
        super().__init__(words.strip().partition("\n")[0])
        self.cause, self.is_own = cause, is_own

    @classmethod
    def of(cls, error: Exception, is_own: bool = False) -> CallFails:
        if isinstance(error, CallFails):
            return error
        words = f"{type(error).__name__}: {error}"
        is_full = re.search(f"{DEVICE_IS_FULL}|{HOST_IS_FULL}", words)
        return cls(words, NO_MEMORY if is_full else CALL_FAILS, is_own)

    @property
    def is_out_of_memory_or_time(self) -> bool:
        return self.cause in (NO_MEMORY, NO_TIME)
