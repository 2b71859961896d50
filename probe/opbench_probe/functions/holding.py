"""Stops a script, a test, or the function of a report's line, at the call that is to be timed.

It is timed right there, so that whatever the script has set around it still holds: a grad mode,
autocast, a choice of attention kernel. A script then runs on to the next call that is wanted.
Where a call is only looked at, the script is left.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

Stop = Callable[[Any], Any]  # It is handed what was reached, and returns the next key to reach.


class Leave(BaseException):
    """Ends what is being held. The request that is unanswered is then taken up again."""


class MoveOn(Leave):
    """Lets the script that is being held run on, to the call with the key that is its argument."""


class _Reached(BaseException):
    pass


class _Held(NamedTuple):
    key: object
    value: Any
    is_a_script: bool


_held: list[_Held] = []
_stays: list[Callable[[], NoReturn] | None] = [None]


@contextmanager
def staying(stay: Callable[[], NoReturn] | None) -> Iterator[None]:
    """Within the block, `reach` calls `stay`, which does all further work and raises Leave."""
    _stays.append(stay)
    try:
        yield
    finally:
        _stays.pop()


def would_stay() -> bool:
    return _stays[-1] is not None


def is_in_a_script() -> bool:
    return any(held.is_a_script for held in _held)


def held_script() -> Any:
    """Return what the script that is being held has reached, if there is one."""
    return next((held.value for held in _held if held.is_a_script), None)


def held_at(key: object) -> Any:
    """Return what has been reached under that key, if it is being held."""
    return next((held.value for held in _held if held.key == key), None)


def is_in_a_line() -> bool:
    """Say whether a report's line or a test is being held. A script may be, around it."""
    return bool(_held) and not _held[-1].is_a_script


def leave_any_line() -> None:
    if is_in_a_line():
        raise Leave


def reach(key: object, run: Callable[[Stop], object], is_a_script: bool = False) -> Any:
    """Return what `run` hands to its argument, which stops it; or None if it hands nothing."""
    if (value := held_at(key)) is not None:
        return value
    found: list[Any] = []
    keys, endings = [key], list[BaseException]()

    def stop(value: Any) -> object:
        if not endings:
            try:
                _stay_at(_Held(keys[-1], value, is_a_script))
            except MoveOn as move:
                keys.append(move.args[0])
                return keys[-1]
            except Leave as leave:
                endings.append(leave)
            found.append(value)
            endings.append(_Reached())
        raise endings[0]

    try:
        run(stop)
    except BaseException:  # The script may have caught ours, and then gone on or failed.
        if not (endings or keys[1:]):
            raise
    if keys[1:] or endings[1:]:  # The request that started it was answered long ago.
        raise Leave
    return found[0] if found else None


def _stay_at(held: _Held) -> None:
    if stay := _stays[-1]:
        _held.append(held)
        try:
            with staying(None):
                stay()
        finally:
            _held.pop()
