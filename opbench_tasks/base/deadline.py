"""Ends work at a set time, whatever it is waiting for: a probe, pip, a lock or the store."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NoReturn

from opbench_tasks.base.errors import WorkError

_AGAIN_S = 30  # In case the clean-up hangs too.


class _Expired(BaseException):
    """Like Ctrl-C, it passes the handlers that would carry on after an error."""


class DeadlineReached(WorkError):
    def __init__(self) -> None:
        super().__init__("the deadline was reached (deadline_hours)")


@contextmanager
def until(moment: datetime | None) -> Iterator[None]:
    """Raise DeadlineReached in the block at that moment. Main thread only, and never nested."""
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
