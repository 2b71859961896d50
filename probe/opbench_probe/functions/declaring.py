"""Registers a function that `@opbench.benchmark` decorates, with one config per row of its axes."""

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
# opbench applies these axes itself, so the function need not have parameters for them.
_HARNESS_AXES = ("device", "threads")


class _Decorated(CallBenchmark):
    _function: Callable[..., object]

    def init(self, **values: Any) -> None:
        function = type(self)._function
        returned = function(**{k: v for k, v in values.items() if _is_given(function, k)})
        self.choose(
            named_variants(returned), [getattr(inspect.unwrap(function), "__globals__", {})]
        )


def declare(function: Callable[..., object], axes: Mapping[str, Any]) -> None:
    if not callable(function):
        raise TypeError("opbench.benchmark takes its axes by name, as in benchmark(M=[256, 4096])")
    options = {name: value for name, value in axes.items() if name.startswith("opbench_")}
    for name in options:
        if name not in _OPTIONS:
            raise TypeError(unknown("option", name, _OPTIONS))
    require_valid(options.get("opbench_tolerance"))
    grid = {name: _values(name, values) for name, values in axes.items() if name not in options}
    tags = grid.pop("tags", ["short"])
    if "device" not in grid and _takes(function, "device"):
        grid["device"] = devices_at_hand()
    try:
        inspect.signature(function).bind(**{k: None for k in grid if _is_given(function, k)})
    except TypeError as error:
        raise TypeError(
            f"the parameters of {function.__name__} do not match its axes {[*grid]}: {error}"
        ) from None
    rows = itertools.product(*grid.values(), tags)
    configs = [[dict(zip([*grid, "tags"], row))] for row in rows]
    benchmark_class = subclass(function.__name__, _Decorated, _function=function, **options)
    for direction in "forward", "backward":
        register(configs, benchmark_class, direction)


def _values(name: str, values: Any) -> list[Any]:
    """Return an axis's values as a list. A string or other single value becomes a list of one."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    if not (listed := list(values)):
        raise ValueError(f"the axis {name} is empty; give it at least one value")
    return listed


def _takes(function: Callable[..., object], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(p.kind == p.VAR_KEYWORD for p in parameters.values())


def _is_given(function: Callable[..., object], name: str) -> bool:
    return name not in _HARNESS_AXES or _takes(function, name)


def named_variants(returned: object) -> dict[str, Call]:
    """Validate what a benchmark function has returned, and return its callables by name.

    A single callable gets the empty name.
    """
    if callable(returned):
        return {"": returned}
    advice = "such as `lambda: torch.sin(x)`"
    if not (isinstance(returned, Mapping) and returned):
        found = "an empty dict" if isinstance(returned, Mapping) else type(returned).__name__
        raise TypeError(
            f"the benchmark function must return a callable, {advice}, or a dict of callables, "
            f"but it returned {found}"
        )
    for name, call in returned.items():
        if not callable(call):
            raise TypeError(f"the variant {name!r} must be a callable, {advice}")
    named = {str(name): call for name, call in returned.items()}
    if len(named) < len(returned) or "" in named:
        raise ValueError(
            f"variant names must be distinct and not empty, but they are {[*returned]}"
        )
    return named
