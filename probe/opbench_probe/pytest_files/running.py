"""Runs a test up to its call of the fixture, and holds it there while that call is timed."""

from __future__ import annotations

import warnings
from typing import Any

from opbench_probe.functions import holding
from opbench_probe.functions.intercepting import TimedCall
from opbench_probe.pytest_files.session import Session
from opbench_probe.runtime.failures import Unsupported, failure_in_words

_failures: list[str] = []  # Of the test that was last held, after its call.


def timed_by(session: Session, item: Any) -> TimedCall:
    def run(stop: holding.Stop) -> None:
        heard: list[TimedCall] = []

        def hear(timed: TimedCall) -> None:
            heard.append(timed)
            with warnings.catch_warnings():  # Pytest would keep each, or raise one of opbench's.
                warnings.simplefilter("ignore")
                stop(timed)

        _failures.clear()
        error, why_skipped = session.run(item, hear)
        if heard:
            _failures.extend([failure_in_words(error, str(item.path))] if error else [])
        elif error:
            raise error if isinstance(error, Exception) else RuntimeError(str(error))
        else:
            raise Unsupported(why_skipped or "the test does not call the fixture `benchmark`")

    timed: TimedCall = holding.reach(item, run)
    return timed


def finish_test() -> str | None:
    """Let the test that is being held run to its end. Return how it has failed there."""
    if holding.is_in_a_line():
        raise holding.MoveOn(None)  # This request is then taken up again.
    return next(iter(_failures), None)
