"""Pauses user code at the timer call that is to be timed.

The user code is a script, a pytest test, or the function behind one line of a `perf_report` plot.
The probe serves its requests from inside the timer call, so that the surrounding context stays
active: grad mode, autocast, or the choice of attention kernel. Paused code is said to be "held".
Afterwards a script can run on to the next call that is wanted. If a call is only to be inspected,
the user code is aborted there instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

# Pauses at the value that it is given, and returns the key of the next call to pause at.
Stop = Callable[[Any], Any]


class Leave(BaseException):
    """Aborts the held code. The probe's outer loop then retries the request that raised this."""


class MoveOn(Leave):
    """Resumes the held code. The argument is the key of the next timer call to pause at."""


class _Reached(BaseException):
    """Aborts the user code once it has reached the wanted call, when it is not to be held."""


class _Held(NamedTuple):
    key: object
    value: Any
    is_a_script: bool


_held: list[_Held] = []
_stays: list[Callable[[], NoReturn] | None] = [None]


@contextmanager
def staying(stay: Callable[[], NoReturn] | None) -> Iterator[None]:
    """Within the block, make `reach` pause at the wanted call by calling `stay`.

    `stay` serves requests until one raises `Leave`. With None, `reach` does not pause.
    """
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
    """Return the config at which a script is paused, or None if no script is."""
    return next((held.value for held in _held if held.is_a_script), None)


def held_at(key: object) -> Any:
    """Return the value at which code is paused under `key`, or None if there is no such pause."""
    return next((held.value for held in _held if held.key == key), None)


def is_in_a_report_or_test() -> bool:
    """Say whether the innermost paused code is a `perf_report` function or a test, not a script."""
    return bool(_held) and not _held[-1].is_a_script


def leave_report_or_test() -> None:
    if is_in_a_report_or_test():
        raise Leave


def reach(key: object, run: Callable[[Stop], object], is_a_script: bool = False) -> Any:
    """Run user code up to the timer call that `key` names, and return the value found there.

    `run` starts the code, and calls its `Stop` argument with that value. The result is None if it
    never does. Under `staying`, the code is paused there instead of aborted, and this function
    raises `Leave` when the pause is over.
    """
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
    except BaseException:  # The user code may have caught our exception and raised another.
        if not endings and len(keys) == 1:
            raise
    if len(keys) > 1 or len(endings) > 1:
        # The code was paused, so the request that called `reach` has been answered already.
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
