"""Reads the imports with which a benchmark file begins. No torch is imported here."""

from __future__ import annotations

import ast
from itertools import takewhile
from pathlib import Path

from opbench_probe.base.declarations import source_of

_IMPORTS = ast.Import, ast.ImportFrom
_MAY_LEAD = (*_IMPORTS, ast.Expr, ast.Assign, ast.If, ast.Try, ast.Pass)
# Functions that files call to prepare for an import. Calling any of them twice is harmless.
_PREPARATIONS = {
    *("Path", "absolute", "abspath", "dirname", "join", "realpath", "resolve", "str"),
    *("append", "insert", "setdefault", "filterwarnings", "simplefilter"),
}


def leading_statements(path: Path) -> list[ast.stmt]:
    """Return the statements at the top of the file that are safe to run twice.

    They are its first imports, and any statements between those that set `sys.path` or a variable.
    """
    try:
        statements = [*takewhile(_can_run_twice, ast.parse(source_of(path)).body)]
    except (SyntaxError, ValueError):  # The error is reported when the file is imported.
        return []
    while statements and not any(isinstance(node, _IMPORTS) for node in ast.walk(statements[-1])):
        statements.pop()
    return statements


def leading_imports(path: Path) -> list[tuple[str, bool]]:
    """List the modules that the file imports before any other statement.

    Each module comes with True if the import has the form `from module import name`.
    """
    found = []
    for statement in leading_statements(path):
        if isinstance(statement, ast.Import):
            found += [(alias.name, False) for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            found.append((statement.module, True))
        elif not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)):
            break
    return found


def _can_run_twice(statement: ast.stmt) -> bool:
    return all(map(_is_harmless, ast.walk(statement)))


def _is_harmless(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return getattr(node.func, "attr", getattr(node.func, "id", "")) in _PREPARATIONS
    if isinstance(node, ast.Assign):
        is_a_constant = isinstance(node.value, ast.Constant)
        return all(
            isinstance(target, ast.Name) or (isinstance(target, ast.Subscript) and is_a_constant)
            for target in node.targets
        )
    return isinstance(node, _MAY_LEAD) or not isinstance(node, ast.stmt)
