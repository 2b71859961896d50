"""Runs another harness's script so that the times which it is told reach none of its files."""

from __future__ import annotations

import builtins
import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock


@contextmanager
def sheltered(script: Path, is_deceived: Callable[[], bool]) -> Iterator[None]:
    """Give it no argument and no window. Once it `is_deceived`, what it writes goes nowhere."""
    real, backend = io.open, os.environ.get("MPLBACKEND")

    def diverted(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        writes = not isinstance(file, int) and {*mode} & {*"wax"}
        if writes and is_deceived() and not _is_a_cache(Path(os.fsdecode(file)), script):
            file, mode = os.devnull, mode.replace("x", "w")
        return real(file, mode, *arguments, **options)

    with ExitStack() as stack:
        for home in builtins, io:
            stack.enter_context(mock.patch.object(home, "open", diverted))
        stack.enter_context(mock.patch.object(sys, "argv", [str(script)]))
        if not backend:
            os.environ["MPLBACKEND"] = "agg"
            stack.callback(os.environ.pop, "MPLBACKEND", None)
        yield


def _is_a_cache(file: Path, script: Path) -> bool:
    """Compilers go on writing, to hidden and temporary folders or those that a variable names."""
    file = file.resolve()
    named = [v for k, v in os.environ.items() if v and k.endswith(("CACHE_DIR", "EXTENSIONS_DIR"))]
    if any(file.is_relative_to(Path(folder).resolve()) for folder in named):
        return True
    for own in script.resolve().parent, Path.cwd():
        if file.is_relative_to(own) and own != Path(tempfile.gettempdir()):
            return any(part.startswith(".") for part in file.relative_to(own).parts[:-1])
    is_hidden = any(part.startswith(".") for part in file.parts[:-1])
    return is_hidden or file.is_relative_to(Path(tempfile.gettempdir()).resolve())
