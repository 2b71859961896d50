"""Patches a module when it is imported, without importing it early.

An early import would ignore the environment variables that a script sets for that module.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

_waiting: dict[str, Callable[[Any], None]] = {}  # By the name of the module.


def after_import(name: str, patch: Callable[[Any], None]) -> None:
    if name in sys.modules:
        patch(sys.modules[name])
        return
    _waiting[name] = patch
    finder: Any = _Finder
    if finder not in sys.meta_path:
        sys.meta_path.insert(0, finder)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: object = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name in _waiting else None
        if spec:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                if patch := _waiting.pop(name, None):
                    patch(module)

            spec.loader.exec_module = execute_and_patch
        return spec
