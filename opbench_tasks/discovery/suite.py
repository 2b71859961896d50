"""The files of a suite."""

from collections.abc import Sequence
from pathlib import Path

from opbench_tasks.base.errors import UsageError
from opbench_tasks.measure.target import PROBE_HOME

BUILT_IN = "built-in"  # Stands for that suite among the paths.
_NO_BENCHMARKS = ("setup.py", "conftest.py")


def suite_files(suite: Sequence[str]) -> list[str]:
    """The files that the paths name or hold, each once; with no path, the built-in ones."""
    return list(dict.fromkeys(file for name in suite or [BUILT_IN] for file in _files_of(name)))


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
    if (folder / "benchmark_core.py").exists():  # PyTorch's harness lies among its benchmarks.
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
