"""Finds the names of a config's cases, by running its `init` on the meta device where possible.

`init` must run because it sets the operator's name and calls `auto_set`.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from opbench_probe.functions.calls import CallBenchmark
from opbench_probe.messages.listing import NamedCase, Naming
from opbench_probe.registering.instance import initialise, instantiate
from opbench_probe.registering.registry import Config, former_names, without_addresses


def name_cases(config: Config, without_init_as: str | None = None) -> Naming:
    """Return the names of the config's operator and cases. An error in `init` propagates.

    After such an error, call again with `without_init_as`: `init` is then skipped, and the cases
    are named after that operator.
    """
    if without_init_as is not None:
        benchmark = instantiate(config)
        benchmark.set_module_name(without_init_as)
        return _names(benchmark, config, _variants_of_a_failure(config))
    # The variants of a benchmark function are called, to see whether they have a backward. A CPU
    # kernel would crash on meta tensors, so CPU functions get real tensors.
    if not (issubclass(config.benchmark, CallBenchmark) and config.device == "cpu"):
        with contextlib.suppress(Exception):  # `init` needs values, or an operator that meta lacks.
            return _rehearse(config, "meta")
    return _rehearse(config, "cpu")


def name_after_failure(config: Config) -> Naming:
    """Name the cases of a config whose `init` fails, using any operator name that `init` set."""
    benchmark = instantiate(config, accelerators=False)
    with contextlib.suppress(Exception), _redirected(config, "meta") as values:
        initialise(benchmark, config, values)
    try:
        return _names(benchmark, config, _variants_of_a_failure(config))
    except Exception:  # A custom `test_name` needs something that `init` did not get to make.
        op = str(benchmark.module_name())
        return Naming(op, [NamedCase("_".join([op, *config.params.values()]))])


def _variants_of_a_failure(config: Config) -> list[str]:
    """Return the variants to list for a config whose `init` failed: one unnamed variant, or none.

    A benchmark function that fails gets no backward case, since it may not have a backward at all.
    """
    is_unknown = issubclass(config.benchmark, CallBenchmark) and config.direction == "backward"
    return [] if is_unknown else [""]


def _names(benchmark: Any, config: Config, variants: list[str]) -> Naming:
    count, renamed = benchmark._auto_set_calls, former_names(config.benchmark)
    gradients = [{"bwd": str(n or "all")} for n in range(count + 1)] if count else [{}]

    def name(params: dict[str, str], variant: str) -> str:
        if isinstance(benchmark, CallBenchmark):
            return without_addresses(benchmark.name_of(variant, params))
        return without_addresses(benchmark.test_name(**params))

    cases = []
    for variant, (grad_input, bwd) in itertools.product(variants, enumerate(gradients)):
        own = former = name(config.params | bwd, variant)
        if config.former_params != config.params or variant in renamed:
            with contextlib.suppress(Exception):  # A custom `test_name` may need the added axis.
                former = name(config.former_params | bwd, renamed.get(variant, variant))
        cases.append(NamedCase(own, grad_input, variant, former if former != own else None))
    return Naming(without_addresses(str(benchmark.module_name())), cases)


def _rehearse(config: Config, stand_in: str) -> Naming:
    benchmark = instantiate(config, accelerators=False)
    benchmark._naming, benchmark._rehearsing = True, stand_in == "meta"
    if not isinstance(benchmark, CallBenchmark):
        with _redirected(config, stand_in) as values:
            initialise(benchmark, config, values)
        return _names(benchmark, config, [""])
    as_it_is = contextlib.nullcontext(config.values)
    with as_it_is if config.device == "cpu" else _redirected(config, stand_in) as values:
        initialise(benchmark, config, values)
        variants = benchmark.variant_names()
        every = [*benchmark.variants()] if config.direction == "backward" else variants
        return replace(_names(benchmark, config, variants), variants=every)


@contextlib.contextmanager
def _redirected(config: Config, stand_in: str) -> Iterator[dict[str, Any]]:
    """Create all tensors on the device `stand_in` in the block. Yield `init`'s arguments."""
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
