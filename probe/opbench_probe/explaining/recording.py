"""Writes down a case as Python that needs only torch, by watching its calls of torch."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from opbench_probe.explaining.source import Names, expression
from opbench_probe.failures import Unsupported
from opbench_probe.workload import Workload

_WRITES = re.compile(r"[^_]_(\.\w+)?$|__set(item)?__|__i(add|sub|mul|div|and|or|xor)__")


class _Step(NamedTuple):
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    grad: bool

    @property
    def written(self) -> list[Any]:
        in_place = _WRITES.search(getattr(self.function, "__name__", ""))
        return [*_values(self.args[:1] if in_place else ()), *_values(self.kwargs.get("out"))]


def record(build: Callable[[], Workload]) -> dict[str, list[str]]:
    """The lines that make the inputs, those that restore them, and those of the timed call."""
    if not hasattr(torch.overrides, "TorchFunctionMode"):
        raise Unsupported(f"torch {torch.__version__} cannot record its calls")
    steps: list[_Step] = []

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **(kwargs or {}))
            steps.append(_Step(func, args, kwargs or {}, result, torch.is_grad_enabled()))
            return result

    with Recorder():
        work = build()
        built = len(steps)
        work.reset()
        restored = len(steps)
        work.call()
    restore, call = (
        [step for step in part if step.written or any(True for _ in _values(step.result))]
        for part in (steps[built:restored], steps[restored:])
    )
    if not call:
        raise Unsupported("the case calls nothing of torch's that returns a tensor")
    names = Names()
    parts = {"setup": _needed(steps[:built], restore + call), "restore": restore, "call": call}
    lines = {part: [_line(step, names) for step in own] for part, own in parts.items()}
    return lines | {"setup": names.stand_ins + lines["setup"]}


def _needed(earlier: list[_Step], later: list[_Step]) -> list[_Step]:
    """Those that make or change what the later ones use."""
    makers: dict[int, _Step] = {}
    seen: set[int] = set()
    for step in earlier:
        seen.update(map(id, _values((step.args, step.kwargs))))
        makers.update((id(value), step) for value in _values(step.result) if id(value) not in seen)
        seen.update(map(id, _values(step.result)))
    used = {id(value) for step in later for value in _values((step.args, step.kwargs))}
    kept = []
    for step in reversed(earlier):
        # What no step has made gets a stand-in, which has its final values already.
        changes = any(id(value) in used and id(value) in makers for value in step.written)
        if changes or any(
            id(v) in used and makers.get(id(v)) is step for v in _values(step.result)
        ):
            used.update(map(id, _values((step.args, step.kwargs))))
            kept.append(step)
    return kept[::-1]


def _line(step: _Step, names: Names) -> str:
    line = expression(step.function, step.args, step.kwargs, names)
    if any(id(value) not in names for value in _values(step.result)):
        line = f"{names.bind(step.result)} = {line}"
    return line if step.grad else f"with torch.no_grad(): {line}"


def _values(value: Any) -> Iterator[Any]:
    """Tensors, and packed weights."""
    if isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif isinstance(value, (torch.Tensor, torch.ScriptObject)):
        yield value
