"""Derives an operator's name from the functions that a script's timed callable calls."""

from __future__ import annotations

import functools
import re
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from opbench_probe.base.declarations import source_of
from opbench_probe.resetting.captured import Scope, names_in


def called_by(call: Any, script: Scope, path: Path) -> str:
    """Name the callable by what it calls: `lambda: F.gelu(softmax(x))` is `gelu_softmax`."""
    while isinstance(call, functools.partial):
        call = call.func
    if getattr(call, "__name__", "") not in ("<lambda>", "statement"):
        return slug(_name_of(call, script, path))
    known, words, module = dict(call.__globals__), [], None
    for name, cell in zip(call.__code__.co_freevars, call.__closure__ or ()):
        with suppress(ValueError):
            known[name] = cell.cell_contents
    for name in (*call.__code__.co_freevars, *names_in(call.__code__)):
        value = vars(module).get(name) if module and name not in known else known.get(name)
        if isinstance(value, ModuleType):
            module = value
        elif name not in known:
            words.append(name)
        elif callable(value):
            is_handed_on = call.__name__ == "statement" and name not in script
            if is_handed_on and getattr(value, "__name__", "") == "<lambda>":  # Such as `fn()`.
                words.append(called_by(value, script, path))
            else:
                words.append(_name_of(value, script, path).replace("<lambda>", name))
    return slug("_".join(dict.fromkeys(words)))


def slug(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text).strip("_")


def _name_of(call: object, script: Scope, path: Path) -> str:
    """Return the function's name as the script spells it, or else its `__name__`.

    A library may rename a function and keep the old name as an alias. Using the script's spelling
    keeps the case's name the same in both versions of the library.
    """
    own, words = str(getattr(call, "__name__", type(call).__name__)), _words_of(path)
    if own in words:
        return own
    scopes = [*(vars(v) for v in script.values() if isinstance(v, ModuleType)), script]
    written = (word for scope in scopes for word in words if scope.get(word) is call)
    return next(written, own)


@functools.cache
def _words_of(path: Path) -> dict[str, None]:
    return dict.fromkeys(re.findall(r"\w+", source_of(path)))
