"""The loop that reads requests and writes replies. It can also run inside a script's timer call."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn

from opbench_probe.base.protocol import MARK, PASSED, UNCAPTURABLE
from opbench_probe.functions import holding
from opbench_probe.messages.wire import Refusal, Reply, Request, decode, encode
from opbench_probe.runtime.failures import (
    AlreadyPassed,
    Uncapturable,
    Unsupported,
    failure_in_words,
)

_STATUSES: dict[type, str] = {
    Unsupported: "skipped",
    Uncapturable: UNCAPTURABLE,
    AlreadyPassed: PASSED,
}

_answers: dict[type, Callable[[Any], object]] = {}
_pipes: list[BinaryIO] = []


def answers(kind: type[Request[Reply]]) -> Callable[[Callable[[Any], Reply]], object]:
    """Register the decorated function as the handler for requests of the type `kind`."""
    return lambda function: _answers.setdefault(kind, function)


def answer(request: Request[Any]) -> object:
    return _answers[type(request)](request)


def refusal_for(error: BaseException, file: str | None) -> Refusal:
    if type(error).__name__ in ("Skipped", "XFailed") and not isinstance(error, Exception):
        return Refusal("skipped", str(error))  # Raised by `pytest.skip` and `pytest.xfail`.
    if status := _STATUSES.get(type(error)):
        return Refusal(status, str(error))
    status = "crashed" if isinstance(error, SystemExit) else "error"
    return Refusal(status, failure_in_words(error, file))


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    """Answer requests until the pipe closes. A forked probe calls this again with its own pipes."""
    for pipe in _pipes:
        pipe.close()
    _pipes[:] = requests, replies
    _Loop(requests, replies).run()


def ask_back(question: Request[Any]) -> Any:
    """Send `question` instead of a reply, and return the parent's answer to it."""
    requests, replies = _pipes
    replies.write(MARK + encode(question))
    replies.flush()
    if not (line := requests.readline()):
        os._exit(0)
    return decode(line)


class _Loop:
    def __init__(self, requests: BinaryIO, replies: BinaryIO) -> None:
        self._requests, self._replies = requests, replies
        self._unanswered: Request[Any] | None = None
        self._file: str | None = None  # The current benchmark file. Errors cite their line in it.

    def run(self) -> None:
        while self._has_a_request():
            with suppress(holding.Leave):
                self._answer()

    def _stay(self) -> NoReturn:
        """Serve requests from inside the script's timer call, so that its context stays active."""
        while self._has_a_request():
            self._answer()
        os._exit(0)

    def _has_a_request(self) -> bool:
        if self._unanswered is None and (line := self._requests.readline()):
            self._unanswered = decode(line)
        return self._unanswered is not None

    def _answer(self) -> None:
        request = self._unanswered
        assert request is not None
        self._file = getattr(getattr(request, "address", request), "file", self._file)
        try:
            with holding.staying(self._stay if request.may_hold_a_script else None):
                reply = answer(request)
        except holding.Leave:
            raise
        except BaseException as error:
            reply = refusal_for(error, self._file)
        self._unanswered = None
        self._replies.write(MARK + encode(reply))
        self._replies.flush()
