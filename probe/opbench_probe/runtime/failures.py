"""How a case or a file says that it could not run."""

from __future__ import annotations

import traceback
from pathlib import Path

from opbench_probe.sheltering import shelter

_MESSAGE_CHARS = 1000  # A dispatcher error goes on to list every back end.
_NOT_FOUND = (
    ". Install it in the target, or put its folder on the target's PYTHONPATH. If it is this "
    "repository's own, give `.` for the target"
)


class Unsupported(Exception):
    """The target lacks what the case needs. The case is skipped, and has not failed."""


class Uncapturable(Exception):
    """The case runs, but not while a CUDA graph is being recorded."""


class AlreadyPassed(Exception):
    """The case needs a new process: a script has run past its call, or its inputs cannot move."""


def failure_in_words(error: BaseException, file: str | None) -> str:
    """The error in words, led by the line of the benchmark file at which it arose."""
    text, where = str(error), ""
    if isinstance(error, SyntaxError) and error.filename:
        text, where = error.msg, f"{Path(error.filename).name}:{error.lineno}: "
    elif file:
        name = Path(file).name
        for frame, line in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_filename.endswith(file):
                where = f"{name}:{line}: "
    if type(error) is ModuleNotFoundError and error.name:
        text += _NOT_FOUND
    if refusal := shelter.refusal_behind(error):
        return where + refusal
    text = shelter.without_scratch(text)
    return f"{where}{type(error).__name__}: {text.strip()[:_MESSAGE_CHARS]}"
