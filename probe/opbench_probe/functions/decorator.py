"""Defines `@opbench.benchmark`.

The command line imports this module too, so torch is not imported until the decorator is used.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, overload

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def benchmark(function: Function, /) -> Function: ...
@overload
def benchmark(**axes: Any) -> Callable[[Function], Function]: ...


def benchmark(function: Any = None, /, **axes: Any) -> Any:
    """Declare a benchmark for each combination of the axes' values.

    The decorated function takes one value of each axis, and optionally `device`. It creates the
    inputs and returns either a callable to time, or a dict of callables by name, whose first entry
    is the reference.
    """

    def decorate(function: Function) -> Function:
        from opbench_probe.functions.declaring import declare

        declare(function, axes)
        return function

    return decorate if function is None else decorate(function)
