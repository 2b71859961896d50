"""Runs a test up to its call of the `benchmark` fixture, and pauses it while that call is timed."""

from __future__ import annotations

import warnings
from typing import Any

from opbench_probe.functions import holding
from opbench_probe.functions.intercepting import TimedCall
from opbench_probe.pytest_files.session import Session
from opbench_probe.runtime.failures import Unsupported, failure_in_words

_failures: list[str] = []  # How the most recent test failed after its timed call, if it did.


def timed_by(session: Session, item: Any) -> TimedCall:
    def run(stop: holding.Stop) -> None:
        heard: list[TimedCall] = []

        def on_call(timed: TimedCall) -> None:
            heard.append(timed)
            # Pytest would record every warning of the timed calls, or turn one into an error.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                stop(timed)

        _failures.clear()
        error, why_skipped = session.run(item, on_call)
        if heard:
            if error:
                _failures.append(failure_in_words(error, str(item.path)))
        elif error:
            raise error if isinstance(error, Exception) else RuntimeError(str(error))
        else:
            raise Unsupported(why_skipped or "the test does not call the fixture `benchmark`")

    timed: TimedCall = holding.reach(item, run)
    return timed


def finish_test() -> str | None:
    """Let the paused test run to its end. Return its failure message, or None if it passed."""
    if holding.is_in_a_report_or_test():
        raise holding.MoveOn(None)  # The probe retries this request once the test has ended.
    return next(iter(_failures), None)
