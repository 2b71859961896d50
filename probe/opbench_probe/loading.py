"""Imports benchmark files, so that each behaves as if it were the only one in the process.

A probe that times or lists cases loads one of the user's files, but one that surveys a build loads
them all. Every file of a suite, helpers too, runs once and from a seed of its own, and each has its
own neighbours.
"""

from __future__ import annotations

import functools
import importlib.util
import sys
from dataclasses import dataclass, field
from importlib import machinery
from pathlib import Path
from types import ModuleType

from opbench_probe import kept, neighbours
from opbench_probe.protocol import digest
from opbench_probe.registry import CONFIGS, Config
from opbench_probe.seeding import seeded

# Built-in files are named relative to this, since it differs between planner and worker.
ROOT = Path(__file__).absolute().parent.parent


@dataclass
class _Surroundings:
    """What one benchmark file sees of the process."""

    folders: list[str] = field(default_factory=list)
    modules: dict[str, ModuleType] = field(default_factory=dict)


_entered = _Surroundings()
_executed: dict[str, ModuleType] = {}  # By path.


def load(file: str) -> list[Config]:
    """The configs that the file declares, and those of files that it is the first to import."""
    return list(_load(file)[1].values())


def find(file: str, config_id: str) -> Config:
    """A config of the file, with the process made ready to run it."""
    surroundings, configs = _load(file)
    _enter(surroundings)
    if (str(ROOT / file), config_id) not in configs:
        raise LookupError(
            f"{file} does not declare this case here: the file has changed since planning, "
            "or a config's value reads differently in each process"
        )
    return configs[str(ROOT / file), config_id]


@functools.cache
def portable(file: str) -> str:
    path = Path(file)
    return str(path.relative_to(ROOT)) if path.is_relative_to(ROOT) else file


@functools.cache
def _load(file: str) -> tuple[_Surroundings, dict[tuple[str, str], Config]]:
    path = ROOT / file
    _enter(_Surroundings())
    surroundings = _Surroundings(folders=_folders_around(path))
    _enter(surroundings)
    name = f"{path.stem}_{digest(file)}".replace(".", "_")
    loader = _Loader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    declared = len(CONFIGS)
    loader.exec_module(module)
    configs = [c for n, c in enumerate(CONFIGS) if n >= declared or c.file == str(path)]
    return surroundings, {(config.file, config.config_id): config for config in configs}


def _enter(surroundings: _Surroundings) -> None:
    global _entered
    for name in _entered.modules:
        sys.modules.pop(name, None)
    sys.modules.update(surroundings.modules)
    # Last, since benchmark files have names such as select.py and random.py.
    sys.path[:] = [p for p in sys.path if p not in _entered.folders] + surroundings.folders
    _entered = surroundings


def _folders_around(path: Path) -> list[str]:
    folders = [folder for folder in neighbours.folders_around(path) if folder not in sys.path]
    for folder in folders:
        sys.path_importer_cache[folder] = kept.finder_for(folder, _finder)
    return folders


def _finder(folder: str) -> machinery.FileFinder:
    extensions = machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES
    return machinery.FileFinder(folder, extensions, (_Loader, machinery.SOURCE_SUFFIXES))


class _Loader(machinery.SourceFileLoader):
    """Runs a file once, under whichever names it is imported: it may define custom operators."""

    def create_module(self, spec: machinery.ModuleSpec) -> ModuleType | None:
        return _executed.get(self.path)

    def exec_module(self, module: ModuleType) -> None:
        if self.path not in _executed:
            neighbours.provide_caffe2(Path(self.path))
            with seeded(Path(self.path).stem):
                super().exec_module(module)
            _executed[self.path] = module
        _entered.modules[self.name] = module
