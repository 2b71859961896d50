"""Writes a trace, which is a benchmark file that lists calls. No torch is imported here."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

# Users keep their traces. Raise this for any change to the literals, and keep reading old formats.
FORMAT = 1
_MARK = "# opbench trace:"
_TEMPLATE = f"""\
{_MARK} tracing again rewrites this line and all below. Put your own imports above.
import operator_benchmark as op_bench

# Calls, operator, reason.
NOT_REPLAYED = [
{{omissions}}]

# Calls, operator, positional arguments, keyword arguments.
# A tensor is ('tensor', dtype, shape, strides, device).
op_bench.generate_traced_tests(format={FORMAT}, calls=[
{{calls}}])
"""


class TraceError(Exception):
    """A trace cannot be recorded or written. The message is meant for the user."""


class TracedCall(NamedTuple):
    calls: int
    operator: str  # Such as `aten::add.Tensor`.
    positional: dict[str, Any]
    keywords: dict[str, Any]


class Omission(NamedTuple):
    calls: int
    operator: str
    reason: str
    failed: TracedCall | None = None


def checked_output(output: str | os.PathLike[str]) -> Path:
    """Check that a trace can be written to `output`, and return the absolute path.

    It must be absolute because the traced step may change the current folder.
    """
    path = Path(output).resolve()
    if path.suffix != ".py":
        raise TraceError(f"a trace is a benchmark file, so its name must end in .py: not {output}")
    try:
        _users_lines(path)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise TraceError(f"{output} cannot be written: {error.strerror}") from None
    return path


def write(path: Path, calls: Iterable[TracedCall], omissions: Iterable[Omission]) -> None:
    text = _TEMPLATE.format(
        calls="".join(f"    {tuple(call)!r},\n" for call in calls),
        omissions="".join(
            f"    {o[:3]!r},\n" + (f"    # {tuple(o.failed)!r},\n" if o.failed else "")
            for o in omissions
        ),
    )
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(_users_lines(path) + text.encode())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise TraceError(f"{path} cannot be written: {error.strerror}") from None


def _users_lines(path: Path) -> bytes:
    content = path.read_bytes() if path.exists() else b""
    start = (b"\n" + content).find(f"\n{_MARK}".encode())
    if content and start < 0:
        raise TraceError(f"{path} exists and is not a trace: name another file to write to")
    return content[:start]
