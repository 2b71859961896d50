"""`@opbench.benchmark`. Torch is imported only once it is used, since the command line has it."""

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

    The function takes one value of each axis, and `device` if it likes. It makes the inputs, and
    returns a callable to time, or a dict of variants of which the first is the reference.
    """

    def decorate(function: Function) -> Function:
        from opbench_probe.functions.declaring import declare

        declare(function, axes)
        return function

    return decorate if function is None else decorate(function)
