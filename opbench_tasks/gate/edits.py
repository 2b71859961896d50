"""Tells an edit to a benchmark from an edit to code under test that lies among the benchmarks.

Both sides run the working tree's benchmark files and helpers, so no such edit shows by itself.
"""

import ast
import re
from contextlib import suppress
from pathlib import Path, PurePath

from opbench_probe.declarations import MAY_DECLARE, source_of
from opbench_tasks.gate.change import Change
from opbench_tasks.measure.measurement import LoadedCode

_DECLARES_OR_TIMES = re.compile(r"\bbenchmark\b|Benchmark|do_bench|perf_report|\bTimer\b")
_Definitions = dict[str, ast.stmt]


class Edits:
    def __init__(self, change: Change) -> None:
        self._change = change
        self._names: dict[PurePath, set[str]] = {}

    def loaded_by(self, loaded: LoadedCode) -> list[str]:
        """List the files with edited code that a side has taken from the working tree."""
        return [file for file in loaded.shared if self._edited(PurePath(file))]

    def run_by(self, loaded: LoadedCode) -> list[str]:
        """List those of them whose edited code runs within the timed call."""

        def is_entered(file: str) -> bool:
            today = _definitions(self._change.top / file)
            edited = [today[name] for name in self._edited(PurePath(file)) if name in today]
            lines = [line for entered, line in loaded.entered if entered == file]
            return any(line in _lines_of(node) for node in edited for line in lines)

        return [*filter(is_entered, self.loaded_by(loaded))]

    def _edited(self, path: PurePath) -> set[str]:
        if path not in self._names:
            is_changed = self._change.baseline and path in self._change.files
            self._names[path] = self._compare(path) if is_changed else set()
        return self._names[path]

    def _compare(self, path: PurePath) -> set[str]:
        """Name what is edited in a file: in a helper anything, and in a benchmark file a kernel."""
        assert self._change.baseline
        before, after = self._change.baseline.source / path, self._change.after / path
        if path.suffix != ".py":
            return {path.name}
        old, new = _definitions(before), _definitions(after)
        dumps = [{name: ast.dump(node) for name, node in own.items()} for own in (old, new)]
        if self._change.top / path in self._change.case_files or MAY_DECLARE.search(
            source_of(after)
        ):
            both = (name for name in old.keys() & new.keys() if _may_be_a_kernel(new[name]))
            return {name for name in both if dumps[0][name] != dumps[1][name]}
        return (
            {name for name, _ in dumps[0].items() ^ dumps[1].items()} if before.exists() else set()
        )


def _definitions(file: Path) -> _Definitions:
    """Return a file's statements by the name that each defines, or else by its text."""
    found = {}
    with suppress(SyntaxError, ValueError):
        for node in ast.parse(source_of(file)).body:
            assigned = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else None
            found[getattr(node, "name", assigned) or ast.unparse(node)] = node
    return found


def _may_be_a_kernel(node: ast.stmt) -> bool:
    """That is a function or class that declares and times nothing, or source in a string."""
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        return not _DECLARES_OR_TIMES.search(ast.unparse(node))
    constants = (inner.value for inner in ast.walk(node) if isinstance(inner, ast.Constant))
    return any(isinstance(value, str) and "\n" in value for value in constants)


def _lines_of(node: ast.stmt) -> range:
    first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or first) + 1)
