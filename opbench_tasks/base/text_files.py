"""Reads text files in the encodings that editors, shells and spreadsheets save them in."""

import re
from pathlib import Path

from opbench_tasks.base.errors import UsageError


class BadFile(UsageError):
    def __init__(self, file: Path, line: int | None, cause: str) -> None:
        super().__init__(f"{file}{f', line {line}' if line else ''}: {cause}")


def read_text(file: Path, limit_mb: int, only_unicode: bool = False) -> str:
    """Return the file's text with its line endings normalised.

    The encoding may be Unicode or, unless `only_unicode` is set, Windows-1252. An unreadable,
    binary or oversized file raises a UsageError.
    """
    from bs4 import UnicodeDammit  # Imported here to keep the start of other commands fast.

    try:
        # The file may be a pipe, whose size is not known in advance.
        with file.open("rb") as stream:
            data = stream.read(limit_mb * 10**6 + 1)
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}") from None
    if len(data) > limit_mb * 10**6:
        raise BadFile(file, None, f"is larger than the limit of {limit_mb} MB")
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    # A concatenation of files may contain several byte order marks.
    text = re.sub(r"\r+\n?", "\n", decoded.unicode_markup or "").replace("\ufeff", "")
    if "\0" in text:
        raise BadFile(file, None, "is not plain text: unpack it, or save it as UTF-8 text or CSV")
    if only_unicode and not text.isascii() and "utf" not in str(decoded.original_encoding):
        line = next(n for n, line in enumerate(text.split("\n"), 1) if not line.isascii())
        raise BadFile(file, line, "is not UTF-8: save it as UTF-8")
    return text
