"""Wraps stdout and stderr so that a limited encoding or a closed pipe cannot break printing."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

_ASCII_SPELLINGS = str.maketrans(
    {"µ": "u", "×": "x", "–": "-", "−": "-", "…": "...", "→": "->", "±": "+-", "•": "*"}  # noqa: RUF001
    | {"┤": "|", "│": "|", "└": "+", "─": "-"}
)


class ForgivingStream:
    """A stream that replaces characters it cannot encode, and discards output to a closed pipe."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self.is_unread = stream, False

    def write(self, text: str) -> int:
        try:
            return self._stream.write(text)
        except UnicodeEncodeError:
            encoding = self._stream.encoding
            plain = text.translate(_ASCII_SPELLINGS).encode(encoding, "backslashreplace")
            return self.write(plain.decode(encoding))
        except BrokenPipeError:
            self._drop_the_rest()
            return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except BrokenPipeError:
            self._drop_the_rest()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _drop_the_rest(self) -> None:
        self.is_unread = True
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def forgiving_streams() -> Iterator[None]:
    output: Any = ForgivingStream(sys.stdout)
    errors: Any = ForgivingStream(sys.stderr)
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        try:
            yield
        finally:
            output.flush()


def is_unread() -> bool:
    """Say whether the reader of standard output has gone, as `| head` does."""
    return getattr(sys.stdout, "is_unread", False)
