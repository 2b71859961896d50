"""Finds the names of a config's cases, which only its `init` knows, without making its inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from opbench_probe.instance import initialise, instantiate
from opbench_probe.registry import Config, without_addresses


def name_cases(config: Config, op_hint: str | None = None, rehearse: bool = True) -> dict[str, Any]:
    """The config's operator, its cases' names in the order of `grad_input`, and `named`.

    `named` is false if `init` failed, or was not to be run; `op_hint` then stands in for the
    operator's name. The failure itself is left for whoever times the case to report.
    """
    named = False
    for stand_in in ("meta", "cpu") if rehearse else ():
        benchmark = instantiate(config)
        with contextlib.suppress(Exception, SystemExit), _redirected(config, stand_in) as values:
            initialise(benchmark, config, values)
            named = True
            break
    if not named:
        benchmark = instantiate(config)
        benchmark.user_given_name = config.op_name or op_hint
    count = benchmark._auto_set_calls
    variants = [{"bwd": str(n or "all")} for n in range(count + 1)] if count else [{}]
    names = [benchmark.test_name(**config.params, **variant) for variant in variants]
    return {
        "op": without_addresses(str(benchmark.module_name())),
        "names": [without_addresses(name) for name in names],
        "named": named,
    }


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
