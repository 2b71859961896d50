"""Turns a decorated function and its axes into configs."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from opbench_probe.base.choices import unknown
from opbench_probe.base.tolerances import require_valid
from opbench_probe.functions.calls import CallBenchmark, subclass
from opbench_probe.registering.registry import register
from opbench_probe.runtime.devices import devices_at_hand
from opbench_probe.runtime.workload import Call

_OPTIONS = (
    "opbench_version",
    "opbench_renamed",
    "opbench_added_axes",
    "opbench_check_values",
    "opbench_tolerance",
)
_OF_THE_HARNESS = ("device", "threads")  # The function need not take these.


class _Decorated(CallBenchmark):
    _function: Callable[..., object]

    def init(self, **values: Any) -> None:
        function = type(self)._function
        made = function(**{k: v for k, v in values.items() if _is_given(function, k)})
        self.choose(named_variants(made), [getattr(inspect.unwrap(function), "__globals__", {})])


def declare(function: Callable[..., object], axes: Mapping[str, Any]) -> None:
    if not callable(function):
        raise TypeError("opbench.benchmark takes its axes by name, as in benchmark(M=[256, 4096])")
    options = {name: value for name, value in axes.items() if name.startswith("opbench_")}
    for name in options.keys() - {*_OPTIONS}:
        raise TypeError(unknown("option", name, _OPTIONS))
    require_valid(options.get("opbench_tolerance"))
    grid = {name: _values(name, values) for name, values in axes.items() if name not in options}
    tags = grid.pop("tags", ["short"])
    if "device" not in grid and _takes(function, "device"):
        grid["device"] = devices_at_hand()
    try:
        inspect.signature(function).bind(**{k: None for k in grid if _is_given(function, k)})
    except TypeError as error:
        raise TypeError(f"{function.__name__} does not fit its axes {[*grid]}: {error}") from None
    rows = itertools.product(*grid.values(), tags)
    configs = [[dict(zip([*grid, "tags"], row))] for row in rows]
    own = subclass(function.__name__, _Decorated, _function=function, **options)
    for direction in "forward", "backward":
        register(configs, own, direction)


def _values(name: str, values: Any) -> list[Any]:
    """A lone value is an axis of one."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    if not (listed := list(values)):
        raise ValueError(f"the axis {name} has no value")
    return listed


def _takes(function: Callable[..., object], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())


def _is_given(function: Callable[..., object], name: str) -> bool:
    return name not in _OF_THE_HARNESS or _takes(function, name)


def named_variants(made: object) -> dict[str, Call]:
    if callable(made):
        return {"": made}
    advice = "such as `lambda: torch.sin(x)`"
    if not (isinstance(made, Mapping) and made):
        found = "an empty dict" if isinstance(made, Mapping) else type(made).__name__
        raise TypeError(f"it must return a callable, {advice}, or a dict of them; not {found}")
    for name, call in made.items():
        if not callable(call):
            raise TypeError(f"the variant {name!r} must be a callable, {advice}")
    named = {str(name): call for name, call in made.items()}
    if len(named) < len(made) or "" in named:
        raise ValueError(f"each variant needs a name of its own, unlike {[*made]}")
    return named
