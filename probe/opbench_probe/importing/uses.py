"""Finds the top-level packages, modules and libraries that this process and its files use."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import os
import re
import sys
from collections.abc import Container, Iterable, Iterator
from importlib import machinery
from pathlib import Path
from types import ModuleType

from opbench_probe.importing.distributions import is_in_a_site
from opbench_probe.importing.kept import places_of
from opbench_probe.importing.sources import ROOT, origin_of

# The standard library's folder may be reachable by several paths. A kept copy of a build starts
# with the resolved path, and later imports through the one in `sys.path`.
_CANDIDATES = {Path(os.__file__).parent, Path(os.__file__).parent.resolve(), *map(Path, sys.path)}
_STANDARD = [name for name in _CANDIDATES if name.resolve() == Path(os.__file__).parent.resolve()]
# Names that are not part of a build: opbench's packages, the finders of editable installs, and a
# module that torch generates as it is imported.
_EXCLUDED_NAMES = re.compile(r"opbench(_tasks|_flows)?$|__editable__|_remote_module_")
_IMPORT = re.compile(
    r"(?:^|[:;])[ \t]*(?:from +(\w+)[\w.]* +import\b|import +([\w., ]+))"
    r"""|(?:import_module|__import__)\( *["'](\w+)""",
    re.MULTILINE,
)
# The GPU driver belongs to the machine, not the build.
_DRIVER = re.compile(r"libcuda\.|libnvidia-")


def loaded_files() -> dict[str, str]:
    """Return the file of each loaded module, with the module's name."""
    modules = [*sys.modules.values(), *gc.get_objects()]  # Some are not in `sys.modules`.
    found = {}
    for names in (vars(module) for module in modules if issubclass(type(module), ModuleType)):
        if (file := origin_of(names)) and file.startswith(os.sep):
            found[file] = getattr(names.get("__spec__"), "name", "")
    return found


def loaded_packages(but: Container[str]) -> set[Path]:
    """Return the path of each loaded module's top-level package, skipping the files in `but`."""
    found = {_top_level(file, name) for file, name in loaded_files().items() if file not in but}
    return set(filter(is_part_of_a_build, found))


def imported_by(source: str, folders: Iterable[str]) -> Iterator[Path]:
    """Yield the path of each top-level package or module that the source imports.

    Imports inside functions count too, so the result does not depend on which cases are run.
    `folders` are searched after `sys.path`.
    """
    names = set()
    for origin, several, named in _IMPORT.findall(source):
        names |= {origin, named, *re.findall(r"(?:^|,) *(\w+)", several)}
    for name in sorted(names - {"", *sys.builtin_module_names}):
        spec = machinery.PathFinder.find_spec(name, [*sys.path, *folders])
        with contextlib.suppress(ImportError, ValueError):
            spec = spec or importlib.util.find_spec(name)  # This finds editable installs too.
        yield from filter(is_part_of_a_build, places_of(spec))


def mapped_libraries() -> set[Path]:
    """Return this process's shared libraries, except the system's. Empty unless on Linux."""
    try:
        text = Path("/proc/self/maps").read_text(errors="surrogateescape")
    except OSError:
        return set()
    paths = {Path(path) for path in re.findall(r" (/.*\.so[.\d]*)$", text, re.MULTILINE)}
    system = [path.parent for path in paths if re.match(r"libc[.-]", path.name)]
    pythons = Path(sys.base_prefix, "lib").resolve()
    return {
        path
        for path in paths
        if not (_DRIVER.match(path.name) or any(map(path.is_relative_to, system)))
        and path.parent != pythons
        and is_part_of_a_build(path)
    }


def is_part_of_a_build(path: Path) -> bool:
    is_ours = path.is_relative_to(ROOT) or _EXCLUDED_NAMES.match(path.name)
    generated = os.environ.get("TRITON_CACHE_DIR")  # Triton writes its launchers as it runs.
    is_generated = ".triton" in path.parts or (generated and path.is_relative_to(generated))
    return path.is_absolute() and not (is_ours or is_generated or is_standard(path))


def is_standard(path: Path) -> bool:
    return any(map(path.is_relative_to, _STANDARD)) and not is_in_a_site(path)


def _top_level(file: str, module: str) -> Path:
    path, names = Path(os.path.normpath(file)), module.split(".")
    depth = len(path.parts) - len(names)
    if path.name.startswith("__init__."):
        depth -= 1
    if depth > 0 and path.parts[depth].partition(".")[0] == names[0]:
        return Path(*path.parts[: depth + 1])
    # The file was loaded by path, under a module name that does not match its folders.
    while (path.parent / "__init__.py").exists():
        path = path.parent
    return path
