"""Reads a file's source to find out how it declares benchmarks. No torch is imported here."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterable
from pathlib import Path

LOOKED_FOR = (
    "opbench looks for a function under @opbench.benchmark, a call of operator_benchmark's "
    "generate_pt_test or a similar function, a test that takes pytest's fixture `benchmark`, "
    "a function under triton.testing.perf_report, and calls of do_bench, of Inductor's timers "
    "or of torch.utils.benchmark.Timer"
)
_CALL = r"(@(opbench\.)?benchmark\b|[\w.]*generate_(pt|c2|traced)_\w+\()"
# Also matches a declaration that is indented, such as one under `if torch.cuda.is_available():`.
MAY_DECLARE = re.compile(_CALL)
DECLARES = re.compile(f"^{_CALL}", re.MULTILINE)
_OUR_APIS = re.compile(
    r"^\s*(from|import) .*\b(opbench(_\w+)?|operator_benchmark|benchmark_caffe2)\b", re.MULTILINE
)
_TIMERS = re.compile(r"\b(do_bench\w*|perf_report)\b|\bTimer\(")
_TAKES_THE_FIXTURE = r"def +{}\((?:[^()]|\([^()]*\))*?(?<![\w.=])benchmark\b(?! *=)"
_A_TEST = re.compile(r"^\s*def +(test|bench)", re.MULTILINE)
_FOR_ASV = re.compile(r"^\s*def +(time|timeraw|mem|peakmem|track)_\w+\((self\b|\))", re.MULTILINE)
_A_CLOCK = re.compile(r"\b(timeit|perf_counter|time\.time|elapsed_time)\b")
_PACKAGES_WITHOUT_TIMERS = {
    "torch",
    "numpy",
    "os",
    "sys",
    "time",
    "math",
    "pathlib",
    "functools",
    "typing",
}
_IMPORTED = re.compile(r"^\s*(?:from|import) +([\w.]+)", re.MULTILINE)


def source_of(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:  # The error is reported later, when the file is imported.
        return ""


@functools.cache
def is_for_pytest(file: Path) -> bool:
    """Say whether the file has tests that use pytest's `benchmark` fixture, directly or not."""
    source = source_of(file)
    if not _A_TEST.search(source):
        return False
    if re.search(_TAKES_THE_FIXTURE.format(r"test\w*"), source):
        return True
    texts = source, *map(source_of, conftests_of(file))
    has_a_fixture = any(re.search(_TAKES_THE_FIXTURE.format(r"\w+"), text) for text in texts)
    return has_a_fixture and not (_OUR_APIS.search(source) or mentions_a_timer(file))


def conftests_of(file: Path) -> list[Path]:
    """List the conftest.py files in the folders above the file, the innermost first."""
    return [path for folder in file.parents if (path := folder / "conftest.py").is_file()]


@functools.cache
def is_script(file: Path) -> bool:
    """Say whether the file may be a timer script, which must be run as `__main__`.

    This is a guess from the source: only running the file shows whether it calls a timer such as
    `do_bench`. Any other file is imported as a module, and needs no scratch copy.
    """
    if _OUR_APIS.search(source := source_of(file)) or is_for_pytest(file):
        return False
    if mentions_a_timer(file):
        return True
    if any(_OUR_APIS.search(source_of(helper)) for helper in _helpers_beside(file)):
        return False
    # A file that times its calls with `perf_counter` has no timer to intercept, and might run for
    # hours.
    if len(re.findall(r"\bperf_counter(_ns)?\(", source)) > 1 and "sys.path" not in source:
        return False
    return _does_work(source) and not is_imported_by(file, file.parent.glob("*.py"))


def forget_files() -> None:
    """Clear the caches about files, since a program may edit its benchmarks between comparisons."""
    for function in is_script, is_for_pytest, _names_imported_by:
        function.cache_clear()


def mentions_a_timer(file: Path) -> bool:
    texts = source_of(file), *map(source_of, _helpers_beside(file))
    imported = _IMPORTED.findall(texts[0])
    return any(map(_TIMERS.search, texts)) or any("bench" in name for name in imported)


def is_imported_by(file: Path, others: Iterable[Path]) -> bool:
    return any(file.stem in _names_imported_by(other) for other in others if other != file)


def is_for_asv(file: Path) -> bool:
    return bool(_FOR_ASV.search(source_of(file)))


def looks_like_a_benchmark(file: Path) -> bool:
    is_named_so = bool(re.search("bench|perf", file.stem))
    has_a_clock = bool(_A_CLOCK.search(source_of(file)))
    return is_named_so or has_a_clock or is_script(file) or is_for_pytest(file) or is_for_asv(file)


@functools.cache
def _names_imported_by(file: Path) -> set[str]:
    lines = re.findall(r"^\s*(?:from|import) .*", source_of(file), re.MULTILINE)
    return {*re.findall(r"\w+", " ".join(lines))}


def _helpers_beside(file: Path) -> list[Path]:
    names = _IMPORTED.findall(source_of(file))
    return [file.parent / f"{name.strip('.').replace('.', '/')}.py" for name in names]


def _does_work(source: str) -> bool:
    """Say whether the source acts like a script that could reach a timer.

    That needs a top-level call outside any definition or assignment, and an import of a package
    that may contain a timer.
    """
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):  # The error is reported when the file is imported.
        return False
    defining = ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign
    nodes = (node for one in statements if not isinstance(one, defining) for node in ast.walk(one))
    packages = {name.partition(".")[0] for name in _IMPORTED.findall(source)}
    may_reach_a_timer = packages - _PACKAGES_WITHOUT_TIMERS or "_inductor" in source
    return bool(may_reach_a_timer) and any(isinstance(node, ast.Call) for node in nodes)
