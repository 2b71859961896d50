"""Detects code that picks the fastest of several timings, and gives it real measurements.

Patched timers usually report a made-up time. An autotuner that got such times would choose a
different config than it does outside opbench. If code is mistaken for an autotuner, the only cost
is a few milliseconds of measuring.
"""

from __future__ import annotations

import ast
import functools
import linecache
import re
import statistics
from collections.abc import Iterator, Sequence
from types import FrameType

import torch

from opbench_probe.resetting.restoring import find_restore, in_turn
from opbench_probe.runtime.devices import started_back_ends
from opbench_probe.runtime.seeding import preserved_generators
from opbench_probe.runtime.workload import Call, Workload
from opbench_probe.timing.timer_choice import best_timer, block_size, timer_named

_ORDERING_CALL = re.compile(
    r"(nan)?(arg|idx|a|f)?(min|max)(imum)?|(arg)?sort(ed|_.*)?|n(smallest|largest)|heap.*|topk"
)
_ORDERING_SIGNS = ast.Lt, ast.LtE, ast.Gt, ast.GtE
_BLOCK_NS, _BLOCKS = 1e6, 5


def will_choose(frame: FrameType | None) -> bool:
    """Say whether the code in `frame`, or in one of its callers, compares or sorts the timing."""
    while frame and not str(frame.f_globals.get("__name__")).startswith("opbench_probe."):
        source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
        if _orders_result(source, frame.f_lineno):
            return True
        frame = frame.f_back
    return False


def measured_ms(call: Call, before: Call | None, inputs: Sequence[torch.Tensor]) -> float:
    """Return the call's median time, and restore its state and the random generators afterwards."""
    device = next((str(t.device) for t in inputs if t.device.type not in ("cpu", "meta")), "cpu")
    with preserved_generators(started_back_ends()):
        restore = find_restore([call, *inputs], in_turn(before, call)).restore
        work = Workload(call, in_turn(restore, before) if restore or before else None, device, "")
        timer = timer_named(best_timer(work), device)
        calls = block_size(timer, work, _BLOCK_NS).calls
        time_ns = statistics.median(timer(work, calls).time_ns for _ in range(_BLOCKS)) / calls
        work.reset()
    return time_ns / 1e6


@functools.cache
def _orders_result(source: str, line: int) -> bool:
    """Say whether the result of the call on that line reaches a comparison, `min`, sort or such.

    The result is followed through assignments within the enclosing function.
    """
    statements = [*_statements_around(ast.parse(source), line)]
    names = set[str]()

    def uses_result(node: ast.AST) -> bool:
        return any(
            (isinstance(part, ast.Call) and part.lineno <= line <= (part.end_lineno or line))
            or (isinstance(part, (ast.Name, ast.Attribute)) and ast.unparse(part) in names)
            for part in ast.walk(node)
        )

    while found := {n for one in statements for n, v in _flows(one) if uses_result(v)} - names:
        names |= found
    # Ignore lambdas: in `do_bench(lambda: x.max())`, `max` applies to a tensor, not to timings.
    lambdas = (node for node in statements if isinstance(node, ast.Lambda))
    within = {part for node in lambdas for part in ast.walk(node)}
    return any(_is_an_ordering(node) and uses_result(node) for node in {*statements} - within)


def _statements_around(tree: ast.Module, line: int) -> Iterator[ast.AST]:
    """Yield the AST nodes of the innermost function that contains the line, or of the module."""
    functions = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and node.lineno <= line <= (node.end_lineno or line)
    ]
    pending: list[ast.AST] = [*(functions[-1] if functions else tree).body]
    while pending:
        if not isinstance(node := pending.pop(), ast.FunctionDef):
            yield node
            pending += ast.iter_child_nodes(node)


def _flows(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """Yield (name, expression) for each variable that this node assigns or adds a value to."""
    pairs: list[tuple[ast.AST, ast.AST]] = []
    if isinstance(node, ast.Assign):
        pairs = [(target, node.value) for target in node.targets]
    elif isinstance(node, (ast.AugAssign, ast.AnnAssign, ast.NamedExpr)) and node.value:
        pairs = [(node.target, node.value)]
    elif isinstance(node, (ast.For, ast.comprehension)):
        pairs = [(node.target, node.iter)]
    elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
        # Such as `times.append(…)`.
        pairs = [(call.func.value, call)] if isinstance(call.func, ast.Attribute) else []
    for target, value in pairs:
        for one in getattr(target, "elts", [target]):
            while isinstance(one, (ast.Subscript, ast.Starred)):
                one = one.value
            yield ast.unparse(one), value


def _is_an_ordering(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        name = str(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))
        return bool(_ORDERING_CALL.fullmatch(name))
    return isinstance(node, ast.Compare) and any(isinstance(s, _ORDERING_SIGNS) for s in node.ops)
