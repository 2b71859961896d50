"""Finds the names of a config's cases, which only its `init` knows, without making its inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from opbench_probe.instance import initialise, instantiate
from opbench_probe.registry import Config, without_addresses


def name_cases(config: Config, without_init_as: str | None = None) -> dict[str, Any]:
    """The config's `op`, and its cases' `names` in the order of their `grad_input`.

    Raises what `init` raises. `without_init_as` then gives the names under that operator.
    """
    if without_init_as is None:
        try:
            benchmark = _rehearse(config, "meta")
        except Exception:  # It needs its tensors' values, or an operator that meta lacks.
            benchmark = _rehearse(config, "cpu")
    else:
        benchmark = instantiate(config)
        benchmark.set_module_name(without_init_as)
    return _names(benchmark, config)


def name_after_failure(config: Config) -> dict[str, Any]:
    """Under the operator that `init` may have set before it failed."""
    benchmark = instantiate(config, accelerators=False)
    with contextlib.suppress(Exception), _redirected(config, "meta") as values:
        initialise(benchmark, config, values)
    try:
        return _names(benchmark, config)
    except Exception:  # Its `test_name` needs what `init` makes.
        op = str(benchmark.module_name())
        return {"op": op, "names": ["_".join([op, *config.params.values()])]}


def _names(benchmark: Any, config: Config) -> dict[str, Any]:
    count = benchmark._auto_set_calls
    variants = [{"bwd": str(n or "all")} for n in range(count + 1)] if count else [{}]
    names = [benchmark.test_name(**config.params, **variant) for variant in variants]
    return {
        "op": without_addresses(str(benchmark.module_name())),
        "names": [without_addresses(name) for name in names],
    }


def _rehearse(config: Config, stand_in: str) -> Any:
    benchmark = instantiate(config, accelerators=False)
    benchmark._rehearsing = stand_in == "meta"
    with _redirected(config, stand_in) as values:
        initialise(benchmark, config, values)
    return benchmark


@contextlib.contextmanager
def _redirected(config: Config, stand_in: str) -> Iterator[dict[str, Any]]:
    """Make tensors on the stand-in device, whichever one is asked for. Yields init's values."""
    if not hasattr(torch.device, "__enter__"):  # Before torch 2, only the config can be changed.
        yield {key: stand_in if key == "device" else value for key, value in config.values.items()}
        return

    class Redirect(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            kwargs = dict(kwargs or {})
            if "device" in kwargs:
                kwargs["device"] = stand_in
            if func in (torch.Tensor.cuda, torch.Tensor.cpu):
                return args[0]
            if func is torch.Tensor.to:
                args = [stand_in if isinstance(a, (str, torch.device)) else a for a in args]
            return func(*args, **kwargs)

    with torch.device(stand_in), Redirect():
        yield config.values
