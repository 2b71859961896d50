"""Imports benchmark files, so that each behaves as if it were the only one in the process.

A probe that times or lists cases loads one of the user's files, but a probe that surveys a build
loads them all. Each file, including a helper module, runs once with its own random seed, and sees
only its own neighbouring modules. A timer script runs in a scratch copy that the process never
leaves, so scripts must be loaded last.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import os
import sys
from dataclasses import dataclass, field, replace
from importlib import machinery
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from opbench_probe.base.declarations import is_for_pytest, is_script, mentions_a_timer, source_of
from opbench_probe.base.protocol import digest
from opbench_probe.functions import holding
from opbench_probe.functions.foreign import Foreign
from opbench_probe.functions.reports import is_of_the_same_run
from opbench_probe.functions.scripts import Key, Script, has_reached
from opbench_probe.importing import kept, neighbours, sources
from opbench_probe.importing.sources import ROOT
from opbench_probe.messages.wire import Address
from opbench_probe.registering.registry import CONFIGS, Config, real_id
from opbench_probe.runtime.failures import AlreadyPassed
from opbench_probe.runtime.seeding import seeded
from opbench_probe.sheltering import native_code, shelter


@dataclass
class _Surroundings:
    """The `sys.path` folders and local modules that are visible to one benchmark file."""

    folders: list[str] = field(default_factory=list)
    modules: dict[str, ModuleType] = field(default_factory=dict)
    # For each package of benchmarks, the folder to import it from.
    packages: dict[str, str] = field(default_factory=dict)


_entered = _Surroundings()
_surroundings: dict[str, _Surroundings] = {}  # For each file that has started to run.
_executed: dict[str, ModuleType] = {}  # By path.
# Keeps alive the modules that a script loaded by path. Otherwise they would be freed with the
# script, before a survey could find them.
_script_modules: set[ModuleType] = set()
_Loaded = tuple[_Surroundings, dict[tuple[str, str], Config]]
_loaded: dict[str, _Loaded] = {}  # By file.


def load(file: str) -> list[Config]:
    """Return the configs of the file, and of any other file that it was the first to import."""
    return list(_load(file)[1].values())


def config_at(address: Address) -> Config:
    return find(address.file, address.config_id, address.variant)


def run_ahead(file: str, statements: list[ast.stmt]) -> None:
    """Run the file's leading statements, to preload their imports. Loading runs them again."""
    path = ROOT / file
    _start_any_pytest(path)
    _enter_surroundings_of(file)
    neighbours.provide_caffe2(path)
    module = ModuleType(_module_name(file))
    module.__file__ = str(path)
    sources.place(module, str(path))
    exec(compile(ast.Module(statements, []), str(path), "exec", dont_inherit=True), vars(module))


def find(file: str, config_id: str, variant: str = "", to_run: bool = True) -> Config:
    """Return a config of the file, and switch `sys.path` and `sys.modules` to that file's.

    With `to_run`, a timer script is run up to the timer call of that config.
    """
    key = str(ROOT / file), config_id
    is_a_call = to_run and is_script(ROOT / file) and not _is_ready(file, key)
    if is_a_call and (config := _reach_timer_call(file, (config_id, variant))):
        return replace(config, variant=variant)
    surroundings, configs = _load(file)
    _enter(surroundings)
    if (key := (key[0], real_id(*key))) not in configs:
        raise LookupError(
            f"{file} does not declare this case in this process. Either the file has changed "
            "since the run was planned, or the text of a config's value differs between processes"
        )
    # Keep the requested id, which may be an alias, because it seeds the inputs.
    return replace(configs[key], config_id=config_id, variant=variant)


@functools.cache
def portable(file: str) -> str:
    path = Path(file)
    return str(path.relative_to(ROOT)) if path.is_relative_to(ROOT) else file


def _is_ready(file: str, key: tuple[str, str]) -> bool:
    config = _loaded[file][1].get((key[0], real_id(*key))) if file in _loaded else None
    return config is not None and not issubclass(config.benchmark, Foreign)


def _reach_timer_call(file: str, wanted: Key) -> Config | None:
    """Run a script up to the wanted timer call, and return that call's config.

    The call must be captured when the script makes it, since the script may replace its inputs
    later. Return None if the script ends without making the call.
    """
    if holding.would_stay() and file in _surroundings and not holding.held_at(wanted):
        path, held = str(ROOT / file), holding.held_script()
        passed = next((c for c in CONFIGS if c.file == path and has_reached(c, wanted)), None)
        # All cases of one run of a Triton `perf_report` are timed at the point where the script
        # starts that run.
        if passed and not (held and is_of_the_same_run(passed, held)):
            raise AlreadyPassed
        if holding.is_in_a_script():
            raise holding.MoveOn(wanted)
        # The script ended without making the call, perhaps because an earlier call was timed.
        raise AlreadyPassed
    found: Config | None = holding.reach(
        wanted, lambda stop: _execute(file, (wanted, stop)), is_a_script=True
    )
    return found


def _load(file: str) -> _Loaded:
    return _loaded.get(file) or _execute(file)


def _execute(file: str, until: tuple[Key, holding.Stop] | None = None) -> _Loaded:
    path, name = ROOT / file, _module_name(file)
    if name == "__main__" and str(path) in _executed and not mentions_a_timer(path):
        return _Surroundings(), {}  # Already imported as another file's helper.
    _start_any_pytest(path)
    if name == "__main__":  # A script's helper modules are imported again for each run.
        _surroundings.pop(file, None)
    surroundings = _enter_surroundings_of(file)
    loader = _Loader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    declared = len(CONFIGS)
    if name == "__main__":
        _enter_scratch_copy(path)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        Script(vars(module), path).run(lambda: loader.run(module), until)
        _script_modules.update(one for one in vars(module).values() if type(one) is ModuleType)
    else:
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if is_for_pytest(path):
            from opbench_probe.pytest_files.declaring import declare_tests

            declare_tests(path, module, lambda: loader.exec_module(module))
        else:
            loader.exec_module(module)

    configs = [c for n, c in enumerate(CONFIGS) if n >= declared or c.file == str(path)]
    _loaded[file] = surroundings, {(config.file, config.config_id): config for config in configs}
    return _loaded[file]


def _module_name(file: str) -> str:
    path = ROOT / file
    packages = [*takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents)]
    if packages and is_for_pytest(path):  # As under pytest, relative imports must work.
        return ".".join([*(folder.name for folder in reversed(packages)), path.stem])
    return "__main__" if is_script(path) else f"{path.stem}_{digest(file)}".replace(".", "_")


def _start_any_pytest(path: Path) -> None:
    """For a pytest file, load its conftests first, and so that they stay loaded for other files."""
    if is_for_pytest(path):
        from opbench_probe.pytest_files.session import session_for

        _enter(_Surroundings())
        session_for(path)


def _enter_surroundings_of(file: str) -> _Surroundings:
    if file not in _surroundings:
        _enter(_Surroundings())
        path = ROOT / file
        packages = sources.packages_of_benchmarks(path)
        _surroundings[file] = _Surroundings(_folders_around(path), {}, packages)
        if packages and _PackageFinder not in sys.meta_path:
            finder: Any = _PackageFinder
            sys.meta_path.insert(0, finder)
    _enter(_surroundings[file])
    return _surroundings[file]


def _enter(surroundings: _Surroundings) -> None:
    global _entered
    for name in _entered.modules:
        sys.modules.pop(name, None)
    sys.modules.update(surroundings.modules)
    # These folders go last, since a benchmark file such as select.py or random.py would otherwise
    # shadow the standard library.
    sys.path[:] = [p for p in sys.path if p not in _entered.folders] + surroundings.folders
    _entered = surroundings


def _folders_around(path: Path) -> list[str]:
    folders = [folder for folder in neighbours.folders_around(path) if folder not in sys.path]
    for folder in folders:
        sys.path_importer_cache[folder] = _finder_in_this_build(folder)
    return folders


def _enter_scratch_copy(script: Path) -> None:
    shelter.enter(sources.in_this_build(script), source_of(script))
    native_code.redirect()
    if _OriginalsFirst not in sys.path_hooks:
        sys.path_hooks.insert(0, _OriginalsFirst)
    for folder in [folder for folder in sys.path_importer_cache if not Path(folder).is_absolute()]:
        del sys.path_importer_cache[folder]


class _OriginalsFirst(machinery.FileFinder):
    """An import finder for a folder of the scratch copy, which prefers the original folder.

    Only a module that the script itself has written is imported from the copy.
    """

    def __init__(self, folder: str) -> None:
        if (original := shelter.original_of(folder)) == folder or not Path(original).is_dir():
            raise ImportError(f"{folder} is not a folder of the scratch copy")
        super().__init__(folder)
        self._of_original = _finder_in_this_build(original)
        self._of_copy = _finder(os.path.abspath(folder))  # noqa: PTH100 - It must drop each "..".

    def find_spec(
        self, fullname: str, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        spec = self._of_copy.find_spec(fullname, target)
        is_generated = spec and spec.origin and shelter.original_of(spec.origin) == spec.origin
        return spec if is_generated else self._of_original.find_spec(fullname, target) or spec

    def invalidate_caches(self) -> None:
        self._of_copy.invalidate_caches()


def _finder_in_this_build(folder: str) -> Any:
    return sources.finder_for(folder, _finder) or kept.finder_for(folder, _finder)


def _finder(folder: str) -> machinery.FileFinder:
    extensions = machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES
    return machinery.FileFinder(folder, extensions, (_Loader, machinery.SOURCE_SUFFIXES))


class _PackageFinder:
    @staticmethod
    def find_spec(
        name: str, path: Any = None, target: object = None
    ) -> machinery.ModuleSpec | None:
        """Import a package of benchmarks from the working tree, and not from the built commit."""
        if name not in _entered.packages or not (usual := machinery.PathFinder.find_spec(name)):
            return None
        if not any(place.is_relative_to(sys.prefix) for place in kept.places_of(usual)):
            return None
        return _finder(_entered.packages[name]).find_spec(name)


class _Loader(machinery.SourceFileLoader):
    """Runs each file only once, even if it is imported under several names.

    A file may define custom operators, and defining them twice is an error.
    """

    def create_module(self, spec: machinery.ModuleSpec) -> ModuleType | None:
        return _executed.get(self.path)

    def exec_module(self, module: ModuleType) -> None:
        if self.path not in _executed:
            self.run(module)
            _executed[self.path] = module
        _entered.modules[self.name] = module

    def run(self, module: ModuleType) -> None:
        neighbours.provide_caffe2(Path(self.path))
        sources.place(module, self.path)
        if shelter.is_entered() and not self.is_package(self.name):
            self._place_in_scratch_copy(module)
        with seeded(Path(self.path).stem):
            super().exec_module(module)

    def _place_in_scratch_copy(self, module: ModuleType) -> None:
        """Point `__file__` into the scratch copy, since scripts save results next to that path."""
        copy = shelter.copy_of_code(str(module.__file__), source_of(Path(self.path)))
        vars(module).update(
            __file__=copy, __opbench_origin__=self.path, __opbench_helper__="." not in self.name
        )
