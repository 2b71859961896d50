"""The benchmark class that wraps a callable, or several callables that are variants of one case."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from opbench_probe.base.aliases import real_variant
from opbench_probe.registering.base_class import TorchBenchmarkBase
from opbench_probe.resetting.captured import Scope, captured
from opbench_probe.runtime.results import result_tensors
from opbench_probe.runtime.workload import Call


class CallBenchmark(TorchBenchmarkBase):
    """A benchmark that times a callable. A subclass's `init` passes the callables to `choose`."""

    _traced = _closes_over_inputs = True
    _variant = ""  # The name of the variant to time. It is empty if there is only one callable.
    _shares_inputs = True  # One `init` makes all the variants, on the same inputs.
    _has_an_init = True  # Running `init` again gives fresh inputs.
    _before: Call | None = None  # To be run, untimed, before each call.

    def choose(self, variants: Mapping[str, Call], scopes: Sequence[Scope]) -> None:
        """Keep the variants, and select the one that `_variant` names for timing.

        `scopes` are the dicts of globals that are searched for the callables' input tensors.
        """
        # Closures hide these from the search for inputs, which would otherwise count the tensors of
        # every variant as inputs of this one.
        self._variants: Callable[[], Mapping[str, Call]] = lambda: variants
        self._scopes: Callable[[], Sequence[Scope]] = lambda: scopes
        name = real_variant(self._variant, variants)
        if name not in variants and not self._naming:
            raise LookupError(
                f"the benchmark has no variant {self._variant!r} in this process; "
                f"its variants are {[*variants]}"
            )
        self._call = variants.get(name)
        self._captured = self.inputs_of(self._call)

    def variants(self) -> Mapping[str, Call]:
        return self._variants()

    def inputs_of(self, call: Call | None) -> list[torch.Tensor]:
        return captured(call, self._scopes())

    def forward(self) -> Any:
        return self._call()  # type: ignore[misc]

    def variant_names(self) -> list[str]:
        """List the variants to time: for backward, only those whose result needs a gradient."""
        variants = self.variants().items()
        return [name for name, call in variants if not self._is_backward or self._has_graph(call)]

    def test_name(self, **config: Any) -> str:
        """Return the case's name, such as `rms_norm_M256_bfloat16_cpu`."""
        words = [self.module_name()]
        for key, value in config.items():
            is_plain = key in ("device", "inputs", "label") or value.startswith("torch.")
            value = re.sub(r"^<(?:built-in )?(?:function|method) (\S+?)(?: of .*)?>$", r"\1", value)
            words.append(value.removeprefix("torch.") if is_plain else f"{key}{value}")
        return "_".join(words).replace(" ", "")

    def name_of(self, variant: str, params: dict[str, str]) -> str:
        return "_".join(filter(None, [self.test_name(**params), variant]))

    def must_agree_with(self, reference: str) -> bool:
        """Say whether this variant is meant to compute the same result as `reference`."""
        return True

    def _has_graph(self, call: Call) -> bool:
        """Make the call, and say whether its result needs a gradient.

        If the call raises, say instead whether any of its inputs needs a gradient.
        """
        is_expected = any(tensor.requires_grad for tensor in self.inputs_of(call))
        with suppress(Exception):
            return any(tensor.requires_grad for tensor in result_tensors(call()))
        return is_expected


def variant_of(benchmark: Any, variant: str) -> Any:
    """Return a benchmark that calls `variant` on the same inputs, or None if it cannot."""
    if not isinstance(benchmark, CallBenchmark):  # A class has no variants, only modes.
        return benchmark
    if not benchmark._shares_inputs:
        return None
    other = copy.copy(benchmark)
    other._variant, other._modules = variant, {}
    other.choose(benchmark.variants(), benchmark._scopes())
    return other


def subclass(name: str, base: type[CallBenchmark], **attributes: object) -> type[CallBenchmark]:
    """Create a subclass of `base`. `name` becomes the operator's name and enters the case ids."""
    return type(name, (base,), {"__module__": base.__module__, **attributes})
