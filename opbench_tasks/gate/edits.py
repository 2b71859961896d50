"""Distinguishes edits to a benchmark from edits to code under test in the benchmark files.

Both sides run the working tree's benchmark files and helpers, so an edit there does not show up in
their times. Code that declares or times a case counts as the benchmark, as do the constants that it
reads directly. Anything else that it reaches by name may be code under test.
"""

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

from opbench_probe.base.declarations import source_of
from opbench_probe.messages.inspecting import LoadedCode
from opbench_tasks.gate.change import Change

_DECLARES_OR_TIMES = re.compile(r"benchmark|\w*BenchmarkBase|do_bench\w*|perf_report|Timer")
_FUNCTIONS = ast.FunctionDef, ast.Lambda


class Edited(NamedTuple):
    """The files with edited code that a case reaches: at any point, and within its timed call."""

    anywhere: list[str]
    in_the_call: list[str]


class _Definition(NamedTuple):
    file: str
    node: ast.AST


class Edits:
    def __init__(self, change: Change) -> None:
        self._change, self._tree_of = change, functools.cache(_parsed)

    def reached_by(self, loaded: LoadedCode) -> Edited:
        """Return the files with edited definitions that a case reaches.

        `loaded` must come from a side that ran the working tree's benchmark.
        """
        change = self._change
        if not change.baseline or change.files.isdisjoint(map(PurePath, loaded.shared)):
            return Edited([], [])
        gone = [str(path) for path in change.files if not (change.after / path).exists()]
        today = self._definitions(change.top, loaded.shared)
        old, new = (
            self._definitions(folder, [*loaded.shared, *gone])
            for folder in (change.baseline.source, change.after)
        )
        edited = {name for name in new if _texts(new[name]) != _texts(old.get(name, ()))}
        compiled = [
            f for f in loaded.shared if not f.endswith(".py") and PurePath(f) in change.files
        ]

        def files_of(nodes: Iterable[ast.AST], names: Iterable[str] = ()) -> list[str]:
            reached = _reached(today, nodes, names) & edited
            return sorted({*compiled, *(one.file for name in reached for one in new[name])})

        statements = [
            s for file in loaded.shared for s in _statements(self._tree_of(change.top / file))
        ]
        entered = [*self._entered(loaded)]
        in_the_call = files_of(
            (node for owner, node in entered if not _name_of(owner)),
            filter(None, (_name_of(owner) for owner, _ in entered)),
        )
        anywhere = files_of(statement for statement in statements if not _name_of(statement))
        return Edited(sorted({*anywhere, *in_the_call}), in_the_call)

    def _definitions(self, folder: Path, files: Iterable[str]) -> dict[str, list[_Definition]]:
        """Map each top-level name in these files to its definitions.

        Names are not qualified by their file, so a function that has moved to another file does not
        count as edited.
        """
        found = defaultdict(list)
        for file in (file for file in files if file.endswith(".py")):
            for statement in _statements(self._tree_of(folder / file)):
                if name := _name_of(statement):
                    found[name].append(_Definition(file, statement))
                if not isinstance(statement, ast.ImportFrom):
                    continue
                for alias in statement.names:
                    if alias.asname:
                        found[alias.asname].append(_Definition(file, ast.Name(alias.name)))
        return found

    def _entered(self, loaded: LoadedCode) -> Iterator[tuple[ast.stmt, ast.AST]]:
        """Yield each function that the timed call ran, as (top-level statement, function node)."""
        for file, line in loaded.entered:
            for statement in _statements(self._tree_of(self._change.top / file)):
                functions = (node for node in ast.walk(statement) if isinstance(node, _FUNCTIONS))
                yield from ((statement, node) for node in functions if _first_line(node) == line)


def _reached(
    definitions: dict[str, list[_Definition]], benchmarks: Iterable[ast.AST], names: Iterable[str]
) -> set[str]:
    """Return all the defined names that `names` and the `benchmarks` code refer to, transitively.

    Constants that the benchmark code reads directly are not followed.
    """
    named = {name for node in benchmarks for name in _names_in(node)}
    pending = [n for n in named if not all(_is_a_constant(d.node) for d in definitions.get(n, ()))]
    pending, found = [*pending, *names], set()
    while pending:
        if (name := pending.pop()) not in found and name in definitions:
            found.add(name)
            pending += [own for one in definitions[name] for own in _names_in(one.node)]
    return found


def _parsed(file: Path) -> ast.Module:
    with suppress(SyntaxError, ValueError):
        return ast.parse(source_of(file))
    return ast.Module([], [])


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    """Yield a module's top-level statements, including those inside an `if` or a `try`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.If, ast.Try, ast.ExceptHandler)):
            yield from _statements(child)
        elif isinstance(child, ast.stmt):
            yield child


def _name_of(statement: ast.stmt) -> str | None:
    """Return the name that a statement defines, or None.

    The result is also None for a statement that declares or times a case.
    """
    if any(map(_DECLARES_OR_TIMES.fullmatch, _names_in(statement))):
        return None
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
        return target.id if isinstance(target, ast.Name) else None
    return statement.name if isinstance(statement, (ast.FunctionDef, ast.ClassDef)) else None


def _names_in(node: ast.AST) -> Iterator[str]:
    for inner in ast.walk(node):
        if isinstance(inner, (ast.Name, ast.Attribute)):
            yield inner.id if isinstance(inner, ast.Name) else inner.attr


def _is_a_constant(node: ast.AST) -> bool:
    """Return whether the node is an assignment with no call, lambda or multi-line string.

    A multi-line string may be a kernel's source code.
    """
    return isinstance(node, (ast.Assign, ast.AnnAssign)) and not any(
        isinstance(inner, (ast.Call, ast.Lambda))
        or (isinstance(inner, ast.Constant) and "\n" in str(inner.value))
        for inner in ast.walk(node)
    )


def _texts(definitions: Iterable[_Definition]) -> set[str]:
    """Return the definitions as comparable strings, ignoring `import ... as` aliases.

    Choosing which function to import counts as part of the benchmark.
    """
    return {ast.dump(one.node) for one in definitions if not isinstance(one.node, ast.Name)}


def _first_line(function: ast.FunctionDef | ast.Lambda) -> int:
    return min(one.lineno for one in (function, *getattr(function, "decorator_list", ())))
