"""Interrupts work at a deadline, even while it waits for a probe, pip, a lock or the store."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NoReturn

from opbench_tasks.base.errors import WorkError

_AGAIN_S = 30  # The alarm repeats at this interval, in case the clean-up hangs too.


class _Expired(BaseException):
    """Raised by the alarm. Like KeyboardInterrupt, it is not caught by `except Exception`."""


class DeadlineReached(WorkError):
    def __init__(self) -> None:
        super().__init__("the deadline was reached (deadline_hours)")


@contextmanager
def until(moment: datetime | None) -> Iterator[None]:
    """Interrupt the `with` block at `moment` and raise DeadlineReached.

    If `moment` is None, there is no deadline. This uses SIGALRM, so it works only in the main
    thread and must not be nested.
    """
    if moment is None:
        yield
        return
    left_s = (moment - datetime.now(UTC)).total_seconds()
    if left_s <= 0:
        raise DeadlineReached
    earlier = signal.signal(signal.SIGALRM, _expire)
    try:
        signal.setitimer(signal.ITIMER_REAL, left_s, _AGAIN_S)
        yield
    except _Expired:
        raise DeadlineReached from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


def _expire(*_: object) -> NoReturn:
    raise _Expired
