"""Turns a case into Python source code by recording its calls to torch and to other libraries."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from opbench_probe.explaining.library_calls import LibraryCall, Watcher
from opbench_probe.explaining.source import Names, expression, is_named
from opbench_probe.messages.explaining import Recording
from opbench_probe.runtime.failures import Unsupported
from opbench_probe.runtime.tensors import attributes_of
from opbench_probe.runtime.workload import Workload

_WRITES = re.compile(r"[^_]_(\.\w+)?$|__set(item)?__|__i(add|sub|mul|div|and|or|xor)__")
_READS = {"item", "tolist", "equal", "allclose", "is_nonzero", "__bool__", "__int__", "__float__"}


class _Step(NamedTuple):
    """One recorded call of a torch function or of a library."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    grad: bool  # Whether gradients were enabled.

    @property
    def written(self) -> list[Any]:
        """The tensors and objects that the call is taken to have modified in place."""
        if isinstance(self.function, LibraryCall):  # Such as `model.eval()`.
            returns_nothing = self.result is None or any(self.result is a for a in self.args[:1])
            return [*_values(self.args[:1])] if returns_nothing else []
        in_place = _WRITES.search(getattr(self.function, "__name__", ""))
        return [*_values(self.args[:1] if in_place else ()), *_values(self.kwargs.get("out"))]

    @property
    def does_work(self) -> bool:
        """Whether the step computes something, and does not just read metadata such as a shape."""
        if isinstance(self.function, LibraryCall):
            return True
        reads = getattr(self.function, "__name__", "") in _READS
        return reads or bool(self.written or [*_values(self.result)])


def record(
    prepare: Callable[[], Callable[[], Workload]], with_libraries: bool = False
) -> Recording:
    """Return the source lines that create a case's inputs, restore them, and make the timed call.

    `prepare` runs the case's file and returns a function that builds the case. With
    `with_libraries`, the lines call the same libraries as the case does. Otherwise each call of a
    library is replaced by the torch calls that it made, so that the lines need only torch.
    """
    if not hasattr(torch.overrides, "TorchFunctionMode"):
        raise Unsupported(
            f"torch {torch.__version__} is too old to record a case's calls as source code: that "
            "needs torch.overrides.TorchFunctionMode"
        )
    steps: list[_Step] = []

    def note(function: Any, args: Any, kwargs: Any, result: Any) -> None:
        steps.append(_Step(function, args, kwargs or {}, result, torch.is_grad_enabled()))

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **(kwargs or {}))
            if not watcher.is_within:
                note(func, args, kwargs, result)
            return result

    watcher = Watcher(note)
    with watcher.watching() if with_libraries else nullcontext():
        build = prepare()
        with Recorder():
            work = build()
            built = len(steps)
            work.reset()
            restored = len(steps)
            work.call()
    restore = [step for step in steps[built:restored] if step.does_work]
    call = [step for step in steps[restored:] if step.does_work]
    if not call:
        raise Unsupported("the case calls no torch operator")
    names = Names()
    parts = {"setup": _needed(steps[:built], restore + call), "restore": restore, "call": call}
    functions = (step.function for own in parts.values() for step in own)
    if with_libraries and all(getattr(one, "is_of_torch_nn", True) for one in functions):
        raise Unsupported("the case calls no library other than torch")
    lines = {part: [_line(step, names) for step in own] for part, own in parts.items()}
    setup = _chained(lines["setup"], lines["restore"] + lines["call"])
    return Recording(names.stand_ins + setup, lines["restore"], lines["call"], [*names.modules])


def require_that_it_runs(lines: Recording) -> None:
    imports = [f"import {name}" for name in ("torch", *lines.imports)]
    exec("\n".join([*imports, *lines.setup, *lines.restore, *lines.call]), {})


def _needed(earlier: list[_Step], later: list[_Step]) -> list[_Step]:
    """Return the `earlier` steps that create or modify a value which the `later` steps need."""
    makers: dict[int, _Step] = {}
    seen: set[int] = set()
    for step in earlier:
        seen.update(map(id, _values((step.args, step.kwargs))))
        makers.update((id(value), step) for value in _values(step.result) if id(value) not in seen)
        seen.update(map(id, _values(step.result)))
    used = {id(value) for step in later for value in _values((step.args, step.kwargs))}
    kept = []
    for step in reversed(earlier):
        # If no recorded step created a tensor, the source code gets a stand-in that is based on the
        # tensor's final values. The steps that wrote to such a tensor are therefore not needed.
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


def _chained(setup: list[str], later: list[str]) -> list[str]:
    """Merge setup lines: `a = f()` and `b = a.g()` become `b = f().g()` if `a` has no other use."""
    uses = Counter(re.findall(r"\bt\d+\b", " ".join(setup + later)))
    lines = setup[:1]
    for line in setup[1:]:
        name, _, made = lines[-1].partition(" = ")
        call = re.fullmatch(rf"(?:(t\d+) = )?{re.escape(name)}(\.(\w+)\((?!.*\bt\d).*\))", line)
        if call and made and (uses[name] == 2 if call[1] else re.search("[^_]_$", call[3])):
            lines[-1] = f"{call[1] or name} = {made}{call[2]}".replace(".detach()" * 2, ".detach()")
            uses[name] -= 1
        else:
            lines.append(line)
    return lines


def _values(value: Any) -> Iterator[Any]:
    """Yield the tensors, packed weights and library objects in a possibly nested value."""
    if is_named(value):
        yield value
    if isinstance(value, (list, tuple, dict)):
        for item in dict.values(value) if isinstance(value, dict) else value:
            yield from _values(item)
    elif hasattr(type(value), "__dataclass_fields__"):
        yield from filter(torch.is_tensor, (attributes_of(value) or {}).values())
