"""Avoids two costs that together make up nearly a third of the time that importing torch takes."""

from __future__ import annotations

import gc
import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


@contextmanager
def importing_quickly() -> Iterator[None]:
    """Collect no garbage in the block, and let later collections skip all that exists after it.

    Torch also asks for the module of each frame that registers an operator. `inspect` would find
    it by resolving the path of every loaded module, but the frame's globals name it.
    """
    search = inspect.getmodule

    def module_of(value: object, _filename: str | None = None) -> ModuleType | None:
        named = inspect.isframe(value) and sys.modules.get(value.f_globals.get("__name__", ""))
        return named or search(value, _filename)

    gc.disable()
    inspect.getmodule = module_of  # type: ignore[assignment]
    try:
        yield
    finally:
        inspect.getmodule = search
        gc.freeze()
        gc.enable()
