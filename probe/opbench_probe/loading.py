"""Imports benchmark files."""

from __future__ import annotations

import functools
import importlib.util
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

from opbench_probe.protocol import digest
from opbench_probe.registry import CONFIGS, Config
from opbench_probe.seeding import seed_all

# Built-in files are named relative to this, since it differs between planner and worker.
ROOT = Path(__file__).absolute().parent.parent


@functools.cache
def load(file: str) -> list[Config]:
    """The configs that importing the file declares, itself or through the files it imports."""
    path = ROOT / file
    _reach_siblings(path)
    name = f"{path.stem}_{digest(file)}".replace(".", "_")
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    declared = len(CONFIGS)
    seed_all(path.stem)
    loader.exec_module(module)
    configs = CONFIGS[declared:]
    # The others are loaded again by themselves, as a probe that times them will: from their seed.
    others = dict.fromkeys(config.file for config in configs if config.file != str(path))
    own = [config for config in configs if config.file == str(path)]
    return own + [config for other in others for config in load(other)]


def find(file: str, config_id: str) -> Config:
    try:
        return _by_id(file)[config_id]
    except KeyError:
        raise LookupError(f"{file} no longer declares this case: it changed mid-run") from None


def portable(file: str) -> str:
    path = Path(file)
    return str(path.relative_to(ROOT)) if path.is_relative_to(ROOT) else file


@functools.cache
def _by_id(file: str) -> dict[str, Config]:
    return {config.config_id: config for config in load(file)}


def _reach_siblings(path: Path) -> None:
    """Let the file import its neighbours, and the packages that it lies in."""
    for folder in path.parents:
        if str(folder) not in sys.path:
            # Last, since benchmark files have names such as select.py and random.py.
            sys.path.append(str(folder))
        if not (folder / "__init__.py").exists():
            break
