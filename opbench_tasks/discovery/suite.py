"""Lists the files of a suite."""

import functools
import logging
from pathlib import Path

from opbench_probe.base.declarations import forget_files
from opbench_tasks.base.cases import Selection
from opbench_tasks.base.errors import UsageError
from opbench_tasks.measure.target import PROBE_HOME

BUILT_IN = "built-in"  # In a list of suite paths, this stands for the built-in suite.
_NO_BENCHMARKS = ("setup.py", "conftest.py")


def suite_files(selection: Selection) -> list[str]:
    """List the benchmark files under the selection's suite paths, without the excluded ones.

    If the selection has no suite path, the built-in suite's files are listed.
    """
    forget_files()
    names, patterns = selection.suite or [BUILT_IN], selection.exclude
    every = [(name, file) for name in names for file in _files_of(name)]
    for pattern in patterns:
        if not any(_matches(pattern, name, file) for name, file in every):
            _warn_of(pattern)
    kept = [file for name, file in every if not any(_matches(p, name, file) for p in patterns)]
    if not kept:
        raise UsageError(f"--exclude leaves no file of the suite: {', '.join(patterns)}")
    return list(dict.fromkeys(kept))


def files_in_a_copy(selection: Selection, top: Path, copy: Path) -> list[Path]:
    """List the suite's files as they are in `copy`, a copy of the folder `top` at some commit."""
    found = []
    for name in selection.suite:
        if name != BUILT_IN and (path := Path(name).resolve()).is_relative_to(top):
            there = copy / path.relative_to(top)
            for file in _files_in(there) if there.is_dir() else filter(Path.is_file, [there]):
                here = str(Path(name, file.relative_to(there)))
                if not any(_matches(pattern, name, here) for pattern in selection.exclude):
                    found.append(file)
    return found


def _matches(pattern: str, suite_path: str, file: str) -> bool:
    """Return whether an --exclude pattern matches the end of the file's path, or the end of the
    path of one of its folders within the suite.
    """
    start = Path(suite_path).absolute()
    folders = (f for f in Path(file).parents if suite_path == BUILT_IN or f.is_relative_to(start))
    return any(path.match(pattern) for path in (Path(file), *folders))


@functools.cache
def _warn_of(pattern: str) -> None:
    logging.getLogger("opbench").warning("--exclude %s matches no file of the suite", pattern)


def _files_of(name: str) -> list[str]:
    if name == BUILT_IN:
        built_in = _files_in(PROBE_HOME / "opbench_suite")
        return [file.relative_to(PROBE_HOME).as_posix() for file in built_in]
    if not (path := Path(name)).exists():
        raise UsageError(f"the suite {path} does not exist")
    found = _files_in(path) if path.is_dir() else [path]
    if not found:
        raise UsageError(f"the suite {path} holds no Python file")
    return [str(file.absolute()) for file in found]


def _files_in(folder: Path, ending: str = ".py") -> list[Path]:
    # PyTorch keeps its harness in the same folder as its benchmarks, which end in _test.py.
    if (folder / "benchmark_core.py").exists():
        ending = "_test.py"
    files = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith(("_", ".")) or path.name in _NO_BENCHMARKS:
            continue
        if path.is_dir() and not (path.is_symlink() or (path / "pyvenv.cfg").exists()):
            files += _files_in(path, ending)
        elif path.name.endswith(ending):
            files.append(path)
    return files
