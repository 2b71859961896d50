"""Imports libraries once in an interpreter, so that its forks need not each import them."""

from __future__ import annotations

import gc
import importlib.util
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from opbench_probe.base.declarations import conftests_of, is_for_pytest
from opbench_probe.base.file_top import leading_imports, leading_statements
from opbench_probe.base.quick_imports import importing_quickly
from opbench_probe.importing import neighbours, sources
from opbench_probe.importing.distributions import is_in_a_site
from opbench_probe.importing.sources import ROOT
from opbench_probe.importing.uses import is_standard
from opbench_probe.messages.forking import Preloaded
from opbench_probe.registering.registry import CONFIGS, DECLARING_FILES
from opbench_probe.resetting.leftovers import import_path, torchs_own_folder, variables
from opbench_probe.resetting.switches import Switches
from opbench_probe.runtime import forking
from opbench_probe.runtime.seeding import draws_or_seeds
from opbench_probe.suite_files import loading

_WORTH_A_PROCESS_S = 0.1
_FEW_MODULES = 100  # Torch's compiler, which every optimizer imports, has many more than this.
_PARTS_OF_TORCH = ("torch.", "triton.")

_at_the_fork: set[str] = set()  # The modules that were loaded when the process forked.


def get_ready_to_fork() -> bool:
    """Note the loaded modules and freeze the heap. Return whether this process can fork safely."""
    _at_the_fork.update(sys.modules)
    gc.freeze()  # Later garbage collections then skip all of torch's objects.
    return forking.is_safe()


def leading_libraries(file: str) -> list[str]:
    """Name the packages that the file imports first. Files with equal lists share an interpreter.

    The list ends at the first import of a submodule or of names from a package. Preloading later
    packages would change the order in which modules are imported.
    """
    path, libraries = ROOT / file, list[str]()
    if is_for_pytest(path) and (conftests := conftests_of(path)):
        return [str(conftests[0])]  # The conftest represents all that pytest loads first.
    for module, takes_names in leading_imports(path):
        package = module.partition(".")[0]
        if module in sys.modules and package not in libraries:
            continue
        spec = None
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(package)
        is_a_neighbour = not spec or package in sources.packages_of_benchmarks(path)
        if not spec or is_a_neighbour or package in sys.modules or package == "caffe2":
            break
        if spec.origin in ("built-in", "frozen") or is_standard(Path(spec.origin or "")):
            continue
        libraries.append(package)
        if takes_names or module != package:
            break
    return libraries


def preload(modules: Sequence[str], top_of: str | None) -> Preloaded:
    conftests = [Path(name) for name in modules if Path(name).name == "conftest.py"]
    for file in (name for name in modules if name.endswith(".py") and not conftests):
        with suppress(Exception):  # The error is reported when a case of that file is built.
            loading.load(file)

    def run() -> None:
        for conftest in conftests:
            importlib.import_module("opbench_probe.pytest_files.session").session_for(conftest)
        for name in (name for name in modules if not name.endswith(".py")):
            try:
                importlib.import_module(name)
            except Exception:
                # A package may create a submodule at run time, which cannot be imported by name.
                if "." not in name:
                    raise
        if top_of:
            loading.run_ahead(top_of, leading_statements(ROOT / top_of))

    started_s, declared = time.monotonic(), (len(CONFIGS), len(DECLARING_FILES))
    # Preloading is unfit if it uses a random generator, since the file would then get other random
    # numbers; or if it declares configs, since the file would then not be credited with them.
    with importing_quickly(), forking.watching_what_forks_would_share() as shared:
        if draws_or_seeds(run) or declared != (len(CONFIGS), len(DECLARING_FILES)):
            return Preloaded.UNFIT
    is_quick = time.monotonic() - started_s < _WORTH_A_PROCESS_S
    if not get_ready_to_fork() or shared - {torchs_own_folder()}:
        return Preloaded.USED_ONCE
    return Preloaded.NEEDLESS if top_of and is_quick else Preloaded.FORKS


def late_parts_of_torch() -> list[str]:
    return [name for name in late_modules() if name.startswith(_PARTS_OF_TORCH)]


def late_modules(but_the_first: int = 0) -> list[str]:
    """Name the modules imported since the fork, skipping the first n entries of `sys.modules`."""
    return [name for name in [*sys.modules][but_the_first:] if name not in _at_the_fork]


def worth_preloading(modules: Sequence[str]) -> list[str]:
    """Return the modules that belong to libraries, or none if too few modules were imported."""
    return [*filter(_is_of_a_library, modules)] if len(modules) > _FEW_MODULES else []


def leaves_imports_alone(file: str) -> bool:
    """Load the file, and say whether it left unchanged all that could affect a later import.

    If so, modules that its cases import can be preloaded before the file. The answer is False if
    the file sets an environment variable, `sys.path` or a torch setting, or patches a module.
    """
    before_it, switches = variables(), Switches()
    path = {*import_path(), *neighbours.folders_around(ROOT / file)}
    scopes = (getattr(module, "__dict__", {}) for module in [*sys.modules.values()])
    callables = [(own, {k: v for k, v in own.items() if callable(v)}) for own in scopes]
    loading.load(file)
    kept = (own.get(name) is was for own, before in callables for name, was in before.items())
    has_set_nothing = variables() == before_it and path.issuperset(import_path())
    return has_set_nothing and switches.are_unchanged() and all(kept)


def _is_of_a_library(module: str) -> bool:
    file = getattr(sys.modules[module], "__dict__", {}).get("__file__")
    is_installed = isinstance(file, str) and is_in_a_site(Path(file))
    return is_installed or module.partition(".")[0] in _at_the_fork
