"""Finds the state that a benchmark's calls can change: its tensors and their containers."""

from __future__ import annotations

import functools
import sys
from collections import deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch

from opbench_probe.importing.sources import ROOT, origin_of
from opbench_probe.importing.uses import is_standard
from opbench_probe.registering.registry import DECLARING_FILES
from opbench_probe.resetting.captured import names_in
from opbench_probe.runtime.tensors import attributes_of, contents_of, has_own_values

ABSENT = object()
# The search stops after this many objects. A change to any others is noticed only if it makes the
# case's time drift.
_MOST_OBJECTS = 50_000
# opbench's packages are listed by name, because ROOT is the whole site-packages folder when
# `opbench.rank` runs in the user's process.
_OUR_PACKAGES = (
    "opbench",
    "opbench_probe",
    "opbench_suite",
    "operator_benchmark",
    "benchmark_caffe2",
)
_BOXES = dict, list, deque, CellType
_ATOMS = {bool, int, float, str, bytes, type(None), torch.dtype, torch.device}


class Holder:
    """Reads and writes a container as a dict of entries.

    The container is a dict, list, deque, closure cell or class, or the given `names` among a
    module's globals.
    """

    def __init__(self, box: Any, of_library: bool, names: Collection[str] | None = None) -> None:
        self.box, self.names = box, names
        self.of_library = of_library  # True if reachable only through a library's globals.
        self.is_sequence = isinstance(box, (list, deque))

    def read(self) -> dict[Any, Any]:
        box = self.box
        if isinstance(box, CellType):
            with suppress(ValueError):  # The closure variable has no value yet.
                return {"cell_contents": box.cell_contents}
            return {}
        if self.is_sequence:
            items = deque.__iter__(box) if isinstance(box, deque) else contents_of(box)
            return dict(enumerate(items))
        if self.names is not None:
            return _named(box, self.names)
        # Bypass a subclass's methods: iterating a lazy mapping could import every module it names.
        return dict(vars(box) if isinstance(box, type) else dict.items(box))

    def write(self, entries: Mapping[Any, Any]) -> None:
        """Set the given entries in the container, and remove those whose value is ABSENT."""
        box = self.box
        if self.is_sequence:
            merged = {**self.read(), **entries}
            box.clear()
            box.extend(merged[n] for n in sorted(merged) if merged[n] is not ABSENT)
            return
        for key, value in entries.items():
            if not isinstance(box, dict):
                if value is not ABSENT:
                    setattr(box, key, value)
            elif value is ABSENT:
                box.pop(key, None)
            else:
                box[key] = value


class State:
    """A snapshot of the tensors and containers reachable from `root`, except torch's globals.

    It holds references to the tensors, and does not copy their values.
    """

    def __init__(self, root: object, is_left_out: Callable[[object], bool] | None = None) -> None:
        self.tensors: dict[int, torch.Tensor] = {}  # By id.
        self.entries: dict[object, tuple[Holder, dict[Any, Any]]] = {}  # By the holder's identity.
        self._seen: dict[object, object] = {}  # Keeps the objects alive, so that no id is reused.
        self._pending: deque[tuple[object, bool]] = deque([(root, False)])
        while self._pending and len(self._seen) < _MOST_OBJECTS:
            value, of_library = self._pending.pop()
            if id(value) not in self._seen and not (is_left_out and is_left_out(value)):
                self._seen[id(value)] = value
                self._visit(value, of_library)

    def objects_of(self, *kinds: type) -> list[Any]:
        return [value for value in self._seen.values() if type(value) in kinds]

    def _add(self, values: Collection[object], of_library: bool) -> None:
        """Queue the values to be visited, a library's last.

        An object that both the benchmark and a library can reach then counts as the benchmark's.
        """
        found = [(value, of_library) for value in values if type(value) not in _ATOMS]
        if of_library:
            self._pending.extendleft(found)
        else:
            self._pending.extend(found)

    def _hold(self, holder: Holder) -> None:
        entries = holder.read()
        self.entries[id(holder.box), holder.names] = holder, entries
        self._add(entries.values(), holder.of_library)

    def _visit(self, value: Any, of_library: bool) -> None:
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            if has_own_values(value):
                self.tensors[id(value)] = value
                self._add([value.grad] if value.is_leaf else [], of_library)
        elif issubclass(kind, _BOXES):
            base: Any = next(one for one in _BOXES if issubclass(kind, one))
            if kind is CellType or base.__len__(value) < _MOST_OBJECTS:
                self._hold(Holder(value, of_library))
        elif issubclass(kind, tuple):
            self._add(contents_of(value), of_library)
        elif kind in (set, frozenset):
            self._add(value, of_library)
        elif kind is functools.partial:
            self._add([value.func, value.args, value.keywords], of_library)
        elif kind is MethodType:
            self._add([value.__self__, value.__func__], of_library)
        elif kind in (staticmethod, classmethod):
            self._add([value.__func__], of_library)
        elif kind is FunctionType:
            self._visit_function(value, of_library)
        elif issubclass(kind, type):
            if _is_user_code(value.__module__):
                self._hold(Holder(value, of_library or _is_library(value.__module__)))
                self._add(value.__bases__, of_library)
        elif kind is SimpleNamespace or not _is_standard_module(kind.__module__):
            self._add([attributes_of(value), kind], of_library)
            # A scripted module's weights are not among its attributes.
            if issubclass(kind, torch.jit.ScriptModule):
                self._add([*value.parameters(), *value.buffers()], of_library)

    def _visit_function(self, function: FunctionType, of_library: bool) -> None:
        self._add([function.__closure__, function.__defaults__], of_library)
        names, pending = frozenset(names_in(function.__code__)), [function.__globals__]
        for scope in pending:  # The function's globals, then those of the modules that it names.
            module = scope.get("__name__", "")
            if _is_user_code(module) and (id(scope), names) not in self.entries:
                self._hold(Holder(scope, of_library or _is_library(module), names))
                named = _named(scope, names).values()
                pending += [vars(value) for value in named if type(value) is ModuleType]


def _named(entries: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: entries[name] for name in names if name in entries}


def _file_of(module: str) -> str:
    return origin_of(getattr(sys.modules.get(module), "__dict__", {})) or ""


@functools.cache
def _is_standard_module(module: str) -> bool:
    return module in sys.builtin_module_names or is_standard(Path(_file_of(module)))


@functools.cache
def _is_user_code(module: str) -> bool:
    is_ours = any(Path(_file_of(module)).is_relative_to(ROOT / name) for name in _OUR_PACKAGES)
    return not (
        is_ours or _is_standard_module(module) or module.partition(".")[0] in ("torch", "numpy")
    )


def _is_library(module: str) -> bool:
    return _file_of(module) not in DECLARING_FILES
