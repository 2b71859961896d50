"""Stops a script at the call that is to be timed.

It is timed right there, so that whatever the script has set around it still holds: a grad mode,
autocast, a choice of attention kernel. Where it is only looked at, the script is left.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn


class Leave(BaseException):
    """Ends the script that is being held."""


class _Reached(BaseException):
    pass


held: dict[object, Any] = {}  # By key: what the script that is being held has reached.
_stays: list[Callable[[], NoReturn] | None] = [None]


@contextmanager
def staying(stay: Callable[[], NoReturn] | None) -> Iterator[None]:
    """Within the block, `reach` calls `stay`, which does all further work and raises Leave."""
    _stays.append(stay)
    try:
        yield
    finally:
        _stays.pop()


def reach(key: object, run: Callable[[Callable[[Any], NoReturn]], object]) -> Any:
    """Return what `run` hands to its argument, which stops it; or None if it hands nothing."""
    if key in held:
        return held[key]
    found: list[Any] = []
    endings: list[BaseException] = []

    def stop(value: Any) -> NoReturn:
        if not found:
            found.append(value)
            endings.append(_Reached())
            if stay := _stays[-1]:
                held[key] = value
                try:
                    with staying(None):
                        stay()
                except Leave as leave:
                    endings.append(leave)
                finally:
                    del held[key]
        raise endings[-1]

    try:
        run(stop)
    except BaseException:  # The script may have caught ours, and then gone on or failed.
        if not found:
            raise
    if endings[1:]:
        raise endings[-1]
    return found[0] if found else None
