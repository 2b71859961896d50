"""The exceptions for a case that cannot run, and the text that describes a failure to the user."""

from __future__ import annotations

import traceback
from pathlib import Path

from opbench_probe.sheltering import shelter

# Long enough for the cause. A dispatcher error goes on to list every back end.
_MESSAGE_CHARS = 1000
_NOT_FOUND = (
    ". Install it in the target, or put its folder on the target's PYTHONPATH. If the module "
    "belongs to this repository, pass `.` as the target"
)


class Unsupported(Exception):
    """The target lacks something that the case needs, so the case is skipped and does not fail."""


class Uncapturable(Exception):
    """The case runs normally, but cannot be captured in a CUDA graph."""


class AlreadyPassed(Exception):
    """The case must be built in a new process.

    Either its script has already run past the case's timer call, or its inputs on the device were
    made at import and so cannot be allocated again at other addresses.
    """


def failure_in_words(error: BaseException, file: str | None) -> str:
    """Describe the error for the user, starting with the line of `file` where it was raised."""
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
