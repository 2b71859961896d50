"""The benchmark class that stands for a callable, or for several variants of one."""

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
    """A subclass's `init` makes the callables, and hands them to `choose`."""

    _traced = _closes_over_inputs = True
    _variant = ""  # The one to time. A lone callable has no name.
    _shares_inputs = True  # One `init` makes all the variants.
    _has_an_init = True  # Running that again gives fresh inputs.
    _before: Call | None = None  # To be run, untimed, before each call.

    def choose(self, variants: Mapping[str, Call], scopes: Sequence[Scope]) -> None:
        """`scopes` are the globals among which the callables may have their inputs."""
        # In a closure, so that another variant's module does not count among this one's inputs.
        self._variants: Callable[[], Mapping[str, Call]] = lambda: variants
        self._scopes: Callable[[], Sequence[Scope]] = lambda: scopes
        name = real_variant(self._variant, variants)
        if name not in variants and not self._naming:
            raise LookupError(f"it has no variant {self._variant!r} here, but {[*variants]}")
        self._call = variants.get(name)
        self._captured = self.inputs_of(self._call)

    def variants(self) -> Mapping[str, Call]:
        return self._variants()

    def inputs_of(self, call: Call | None) -> list[torch.Tensor]:
        return captured(call, self._scopes())

    def forward(self) -> Any:
        return self._call()  # type: ignore[misc]

    def variant_names(self) -> list[str]:
        """Name the variants that have a case in this direction."""
        variants = self.variants().items()
        return [name for name, call in variants if not self._is_backward or self._has_graph(call)]

    def test_name(self, **config: Any) -> str:
        """Such as `rms_norm_M256_bfloat16_cpu`."""
        words = [self.module_name()]
        for key, value in config.items():
            is_plain = key in ("device", "inputs", "label") or value.startswith("torch.")
            value = re.sub(r"^<(?:built-in )?(?:function|method) (\S+?)(?: of .*)?>$", r"\1", value)
            words.append(value.removeprefix("torch.") if is_plain else f"{key}{value}")
        return "_".join(words).replace(" ", "")

    def name_of(self, variant: str, params: dict[str, str]) -> str:
        return "_".join(filter(None, [self.test_name(**params), variant]))

    def must_agree_with(self, reference: str) -> bool:
        """Say whether a result other than that variant's is wrong."""
        return True

    def _has_graph(self, call: Call) -> bool:
        """A call that fails here has a backward if one of its inputs needs a gradient."""
        is_expected = any(tensor.requires_grad for tensor in self.inputs_of(call))
        with suppress(Exception):
            return any(tensor.requires_grad for tensor in result_tensors(call()))
        return is_expected


def variant_of(benchmark: Any, variant: str) -> Any:
    """Return a benchmark that calls another variant on the same inputs, if those can be shared."""
    if not isinstance(benchmark, CallBenchmark):  # Its cases differ only in their mode.
        return benchmark
    if not benchmark._shares_inputs:
        return None
    other = copy.copy(benchmark)
    other._variant, other._modules = variant, {}
    other.choose(benchmark.variants(), benchmark._scopes())
    return other


def subclass(name: str, base: type[CallBenchmark], **attributes: object) -> type[CallBenchmark]:
    """Its name is the operator's, and a part of its cases' ids."""
    return type(name, (base,), {"__module__": base.__module__, **attributes})
