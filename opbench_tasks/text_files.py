"""Reads a text file as people's editors, shells and spreadsheets save one."""

import codecs
import re
from pathlib import Path

from opbench_tasks.errors import UsageError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class BadFile(UsageError):
    def __init__(self, file: Path, line: int | None, cause: str) -> None:
        super().__init__(f"{file}{f', line {line}' if line else ''}: {cause}")


def read_text(file: Path, limit_mb: int, fallback: str | None = None) -> str:
    """With plain newlines. `fallback` is the encoding to assume where it is not Unicode."""
    try:
        with file.open("rb") as stream:  # It may be a pipe, which has no size.
            data = stream.read(limit_mb * 10**6 + 1)
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}") from None
    if len(data) > limit_mb * 10**6:
        raise BadFile(file, None, f"is larger than the limit of {limit_mb} MB")
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data:
        raise BadFile(file, None, "is not plain text: unpack it, or save it as UTF-8 text or CSV")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if not fallback or encoding != "utf-8":
            line = data.count(b"\n", 0, error.start) + 1
            raise BadFile(file, line, f"is not {encoding.upper()}: save it as UTF-8") from None
        text = data.removeprefix(codecs.BOM_UTF8).decode(fallback, errors="replace")
    # Files that were joined hold a mark each.
    return re.sub(r"\r+\n?", "\n", text).replace("\ufeff", "")
