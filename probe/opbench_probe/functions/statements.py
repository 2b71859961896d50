"""Turns the Python statements that `opbench time` and torch's `Timer` are given into callables."""

from __future__ import annotations

import ast
import symtable
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from opbench_probe.functions.calls import CallBenchmark, subclass
from opbench_probe.registering.registry import register
from opbench_probe.resetting.captured import Scope
from opbench_probe.runtime.workload import Call


def scope_after(setup: str, given: Scope) -> Scope:
    scope = {"torch": torch, **given, "__name__": "statements"}
    exec(compile(_dedented(setup), "<setup>", "exec"), scope)
    return scope


def as_call(statement: str, scope: Scope) -> Call:
    """Compile the statement into a function that uses `scope` as its globals.

    The function returns the value of the last line, if that is an expression or an assignment.
    """
    text = _dedented(statement)
    body = ast.parse(text, "<statement>").body or [ast.Pass()]
    if isinstance(last := body[-1], ast.Expr):
        body[-1] = ast.Return(last.value)
    elif isinstance(last, ast.Assign) and isinstance(last.targets[0], ast.Name):
        body.append(ast.Return(ast.Name(last.targets[0].id, ast.Load())))
    names = symtable.symtable(text, "<statement>", "exec").get_identifiers()
    # Declare these global, so that `x += 1` updates the scope's `x`.
    if shared := [name for name in names if name in scope]:
        body.insert(0, ast.Global(shared))
    module: Any = ast.parse("def statement(): pass")
    module.body[0].body, made = body, dict[str, Call]()
    exec(compile(ast.fix_missing_locations(module), "<statement>", "exec"), scope, made)
    return made["statement"]


class _Statements(CallBenchmark):
    _setup: str
    _statements: Sequence[str]

    def init(self, device: str) -> None:
        scope = scope_after(self._setup, {"device": device})
        self.choose({text: as_call(text, scope) for text in self._statements}, [scope])


def declare(statements: Sequence[str], setup: str, devices: Sequence[str]) -> None:
    """Register the statements as variants of one benchmark, on each of the devices.

    The file that `opbench time` generates calls this. `setup` may import from the current folder.
    """
    sys.path.append(str(Path.cwd()))
    own = subclass("time", _Statements, _setup=setup, _statements=statements)
    for direction in "forward", "backward":
        register([[{"device": device, "tags": "short"}] for device in devices], own, direction)


def _dedented(code: str) -> str:
    return textwrap.dedent(code).strip()
