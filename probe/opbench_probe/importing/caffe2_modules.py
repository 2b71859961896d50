"""Imports Caffe2, or stubs if it is missing, so that its benchmarks can be listed and skipped."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import sys
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

MISSING = (
    "no Caffe2 in this target; to create a target that has Caffe2, run: "
    "micromamba create -p DIR -c conda-forge "
    'python=3.9 "pytorch-cpu=1.10" "protobuf<3.21" future six "numpy<1.24"'
)
_MODULES = ("caffe2.python.core", "caffe2.python.workspace", "caffe2.proto.caffe2_pb2")


class Caffe2(NamedTuple):
    real: bool
    core: Any
    workspace: Any
    protos: Any


@functools.cache
def load() -> Caffe2:
    # Torch 1.11 to 2.3 ship Caffe2's Python files without its native library. Importing those
    # prints a warning, and then exits or raises.
    with contextlib.suppress(Exception, SystemExit), contextlib.redirect_stderr(io.StringIO()):
        return Caffe2(True, *map(importlib.import_module, _MODULES))
    for name in [name for name in sys.modules if name.partition(".")[0] == "caffe2"]:
        del sys.modules[name]
    finder: Any = _StandIns()
    sys.meta_path.insert(0, finder)
    return Caffe2(False, *map(importlib.import_module, _MODULES))


class _StandIns:
    """An importer that answers every import from `caffe2` with a stub that accepts any call."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader: Any = self
        own = name.partition(".")[0] == "caffe2"
        return ModuleSpec(name, loader, is_package=True) if own else None

    def create_module(self, spec: ModuleSpec) -> object:
        return _Inert()

    def exec_module(self, module: object) -> None:
        pass


class _Inert:
    def __getattr__(self, name: str) -> _Inert:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments: object, **options: object) -> _Inert:
        return self
